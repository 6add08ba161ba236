"""An experiment directory to drive `sis` in."""

import ast
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
SIS = [str(Path(sys.executable).with_name("sis"))]
TWO_CORES = "def engine():\n from sisyphus import localengine\n return localengine.LocalEngine(2)"
NO_WAITS = {f"SIS_WAIT_PERIOD_{name}": "0.3" for name in ("BETWEEN_CHECKS", "CACHE", "JOB_FS_SYNC", "JOB_CLEANUP")}


class Lab:
    """An experiment directory with the repository's settings.py and the toy jobs, used through `sis`."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("SIS_")}
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        self.managers = []
        shutil.copytree(Path(__file__).with_name("recipe"), folder / "recipe")
        shutil.copy(REPOSITORY / "settings.py", folder)
        (folder / "config").mkdir()

    def __truediv__(self, name):
        return self.folder / name

    def configure(self, body, header="def main():"):
        text = f"from sisyphus import *\nfrom toy import *\n{header}\n{textwrap.indent(textwrap.dedent(body), '  ')}\n"
        (self / "config/__init__.py").write_text(text)
        shutil.rmtree(self / "config/__pycache__", ignore_errors=True)

    def set(self, settings):
        with open(self / "settings.py", "a") as file:
            file.write(textwrap.dedent(settings) + "\n")

    def start(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        process = subprocess.Popen([*SIS, *arguments], cwd=self.folder, env=self.environment, text=True, **options)
        self.managers.append(process)
        return process

    def sis(self, *arguments, status=0, **options):
        return finish(self.start(*arguments, **options), status)

    def run(self, *arguments, status=0):
        return self.sis("manager", "-r", *arguments, status=status)

    def run_upstream(self, upstream, *arguments):
        """The same command, with upstream importable. Its manager asks questions, and exits 0 whatever happens."""
        (self / "work").mkdir(exist_ok=True)
        before = dict(self.environment)
        self.environment |= {"PYTHONPATH": str(upstream), **NO_WAITS}
        process = self.start("manager", "-r", *arguments, stdin=subprocess.PIPE)
        self.environment = before
        return process.communicate("u\n", timeout=580)[0]

    def ran(self):
        return (self / "ran").read_text().splitlines() if (self / "ran").exists() else []

    def submissions(self, alias):
        lines = (self / f"alias/{alias}/submit_log.run").read_text().splitlines()
        return [ast.literal_eval(line)[1] for line in lines]


def finish(process, status=0):
    output, _ = process.communicate(timeout=580)
    assert process.returncode == status, output
    return output


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
