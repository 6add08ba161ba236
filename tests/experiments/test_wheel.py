import csv
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_wheel_makes_an_experiment_that_runs_once(directory, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    directory.environment["PYTHONPATH"] = str(tmp_path / "site")
    shutil.rmtree(directory.folder)
    directory.folder.mkdir()
    directory.run("highbeam", "init", ".")

    assert "| attention-lstm" in directory.run("highbeam_sis", "manager", "-r", "config/g2p.py(200)")
    with open(directory.folder / "output/g2p/results.csv") as file:
        rows = [(row["search"], row["metric"], row["status"]) for row in csv.DictReader(file)]
    assert rows == [(search, metric, "finished") for search in ("beam 1", "beam 12") for metric in ("PER", "WER")]
    assert "submitted" not in directory.run("highbeam_sis", "manager", "-r", "config/g2p.py(200)")
