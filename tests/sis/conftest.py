import os
import shlex
from pathlib import Path

import pytest

from tests.sis.lab import Lab


@pytest.fixture
def lab(tmp_path):
    # Shells and Slurm must cope with such a name.
    folder = tmp_path / "it's 100%"
    folder.mkdir()
    lab = Lab(folder)
    yield lab
    for process in lab.managers:
        process.kill()


@pytest.fixture
def slurm_lab(lab):
    if not os.environ.get("HIGHBEAM_TEST_SLURM"):
        pytest.skip("submits jobs to Slurm: set HIGHBEAM_TEST_SLURM=1")
    lab.set("USE_SLURM = True; WAIT_PERIOD_BETWEEN_CHECKS = 1")
    lab.set(f"SBATCH_ARGS = {shlex.split(os.environ.get('HIGHBEAM_TEST_SBATCH_ARGS', ''))}")
    return lab


def peer(variable):
    if variable not in os.environ:
        pytest.skip(f"needs a clone of a peer: set {variable} to its folder")
    return Path(os.environ[variable]).resolve()


@pytest.fixture
def upstream():
    """The folder that makes upstream Sisyphus importable."""
    return peer("HIGHBEAM_SISYPHUS")


@pytest.fixture
def i6_core():
    return peer("HIGHBEAM_I6_CORE")
