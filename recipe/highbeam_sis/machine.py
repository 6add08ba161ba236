"""What this machine offers. settings.py uses this under upstream Sisyphus too, so it imports neither manager."""

import os
import shutil
import subprocess
from typing import Any

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_gb() -> int:
    return max(1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**30)


def visible_gpus() -> list[str]:
    """The names by which CUDA_VISIBLE_DEVICES picks the GPUs that this process may use."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return listing.stdout.split() if listing.returncode == 0 else []


def local_limits() -> dict[str, Any]:
    """The arguments of a LocalEngine that uses the whole machine."""
    gpus = visible_gpus()
    return {"cpus": usable_cores(), "gpus": len(gpus), "available_gpus": ",".join(gpus), "mem": memory_gb()}


def thread_limits(cores: float) -> dict[str, str]:
    """The environment that gives numerical libraries one thread for each core."""
    return dict.fromkeys(THREAD_VARIABLES, str(max(1, int(cores))))
