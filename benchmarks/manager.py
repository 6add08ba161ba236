"""Times `sis` on graphs of trivial jobs, with default settings, from the command's start to its exit.

python benchmarks/manager.py [--large]
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile
import time

SIS = pathlib.Path(sys.executable).with_name("sis")
CONFIG = """
import os
from sisyphus import *

class Trivial(Job):
    def __init__(self, index, source=None):
        self.out = self.output_path("out")

    def run(self):
        open(self.out, "w").close()

def chain(count):
    path = None
    for index in range(count):
        path = Trivial(index, path).out
    tk.register_output("last", path)

def fan(count):
    for index in range(count):
        tk.register_output(str(index), Trivial(index).out)

def mark_finished():
    for job in tk.sis_graph.jobs():
        os.makedirs(job._sis_path())
        open(job._sis_path("finished"), "w").close()
"""


def measure(title: str, *command: str, first: tuple[str, ...] = ()) -> None:
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "config.py").write_text(CONFIG)
        if first:
            subprocess.run([SIS, *first], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        started = time.perf_counter()
        output = subprocess.check_output([SIS, *command], cwd=folder, text=True)
        print(f"{title:<28}{time.perf_counter() - started:6.2f} s   {output.splitlines()[-1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="also time the status of 100,000 jobs")
    sizes = [10_000, 100_000] if parser.parse_args().large else [10_000]
    measure("run a chain of 20", "manager", "-r", "config.chain(20)")
    measure("run a fan of 100", "manager", "-r", "config.fan(100)")
    measure("rerun a finished chain", "manager", "-r", "config.chain(20)", first=("manager", "-r", "config.chain(20)"))
    for size in sizes:
        measure(f"status, chain of {size:,}", "status", f"config.chain({size})")
        mark = ("console", "--script", "-c", "import config; config.mark_finished()", f"config.fan({size})")
        measure(f"status, fan of {size:,}", "status", f"config.fan({size})", first=mark)


if __name__ == "__main__":
    main()
