"""The report files while `sis manager` runs, after a failure, and at the end."""

import csv
import subprocess
import sys
import time

import pytest

CONFIG = """
import os, time
from highbeam_jobs.scoring import ScoreJob
from highbeam_setups.results import Results
from highbeam_sis.api import Job, Task

class DecodeJob(Job):
    def __init__(self, gate):
        self.gate = gate
        self.out_text = self.output_path("text")
        self.out_epoch = self.output_var("epoch")

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        while not os.path.exists(self.gate):
            time.sleep(0.05)
        open(self.out_text.get_path(), "w").write(open(self.gate).read())
        self.out_epoch.set(7)

def py():
    results = Results("live")
    results.add(ScoreJob("ref.txt", "ref.txt"), system="quick", corpus="test")
    slow = DecodeJob(os.path.abspath(open("gate-name").read()))
    results.add(ScoreJob("ref.txt", slow.out_text), system="slow", corpus="test", epoch=slow.out_epoch)
    results.register()
"""
MANAGER = [sys.executable, "-m", "highbeam_sis", "manager", "-r", "config/live.py"]


def table(folder):
    path = folder / "output/live/results.csv"
    rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
    return [(row["status"], row["epoch"], row["value"]) for row in rows]


@pytest.mark.slow
def test_the_table_follows_the_jobs(tmp_path):
    (tmp_path / "config").mkdir()
    files = {"config/__init__.py": "", "config/live.py": CONFIG, "ref.txt": "u1 a b\nu2 c d\n", "gate-name": "first"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    quick = ("finished", "", "0.0000")

    with subprocess.Popen(MANAGER, cwd=tmp_path, stdin=subprocess.DEVNULL) as manager:
        try:
            deadline = time.monotonic() + 90
            while table(tmp_path) != [quick, ("running", "", "")]:
                assert manager.poll() is None and time.monotonic() < deadline, table(tmp_path)
                time.sleep(0.2)
        finally:
            (tmp_path / "draft").write_text("u1 a x\nu2 c d\n")
            (tmp_path / "draft").rename(tmp_path / "first")
    assert manager.returncode == 0
    assert table(tmp_path) == [quick, ("finished", "7", "25.0000")]

    # After an edit the old number must go, even if the new one never comes.
    (tmp_path / "gate-name").write_text("second")
    (tmp_path / "second").write_text("u1 a b\n")
    failed = subprocess.run(MANAGER, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert failed.returncode != 0
    assert "is missing from" in failed.stdout + failed.stderr
    assert table(tmp_path) == [quick, ("failed", "7", "")]
