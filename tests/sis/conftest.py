import os
import shlex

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
