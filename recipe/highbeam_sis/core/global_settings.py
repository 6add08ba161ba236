"""Default settings, known to recipes as `gs`. settings.py is executed in this namespace and may replace any name."""

import logging  # noqa: F401  (settings files use it without importing it)
import os
import sys
from typing import Any

from highbeam_sis.core.hash import short_hash

BASE_DIR = os.getcwd()
WORK_DIR = "work"
OUTPUT_DIR = "output"
ALIAS_DIR = "alias"
ALIAS_AND_OUTPUT_SUBDIR = ""
FINISHED_LOG = "log/finished.log"
TMP_PREFIX = os.path.join(os.environ.get("TMPDIR", "/tmp"), "sis_")
IMPORT_PATHS: Any = ["config", "recipe", "recipe/"]
CONFIG_FILE_DEFAULT = "config.py"
CONFIG_FUNCTION_DEFAULT = "config.main"

# Recipes read these two. They are part of the directory layout, so settings cannot change them.
JOB_OUTPUT = "output"
JOB_WORK_DIR = "work"

SIS_HASH = short_hash
SIS_COMMAND: Any = [sys.executable, "-P", "-m", "highbeam_sis"]
JOB_USE_TAGS_IN_PATH = False
AUTO_SET_JOB_INIT_ATTRIBUTES = False
INCLUDE_CREATOR_STATE = False

JOB_AUTO_CLEANUP = True
JOB_CLEANUP_KEEP_WORK = False
MAX_SUBMIT_RETRIES = 3
PRINT_ERROR = True
PRINT_ERROR_LINES = 40

# Seconds. None of these delays a job whose files are there.
WAIT_PERIOD_BETWEEN_CHECKS: float = 10  # between queue queries while there is nothing to submit
WAIT_PERIOD_JOB_FS_SYNC: float = 30  # for the outcome of a task that has left the queue
WAIT_PERIOD_FOR_INPUTS_AVAILABLE: float = 60  # for the output of a job that has finished
WAIT_PERIOD_SLURM_COMMAND: float = 60  # for an answer from Slurm
PLOGGING_INTERVAL: float = 5  # between a worker's heartbeats
TASK_INPUTS_MUST_BE_AVAILABLE = True

CLEANUP_ENVIRONMENT = True
DEFAULT_ENVIRONMENT_KEEP = {
    *("CUDA_VISIBLE_DEVICES", "HOME", "PWD", "SGE_STDERR_PATH", "SGE_TASK_ID", "TMP", "TMPDIR", "USER"),
}
DEFAULT_ENVIRONMENT_SET: dict[str, Any] = {
    "LANG": "en_US.UTF-8",
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "SHELL": "/bin/bash",
}


def engine() -> Any:
    """Where tasks run."""
    from highbeam_sis.engines.local import LocalEngine
    from highbeam_sis.machine import local_limits

    return LocalEngine(**local_limits())


def update_engine_rqmt(last_rqmt: dict[str, Any], last_usage: dict[str, Any]) -> dict[str, Any]:
    """The requirements for resuming a task: twice the time or memory, if that ran out or nearly did."""
    rqmt = dict(last_rqmt)
    if last_usage.get("out_of_time") or rqmt["time"] - last_usage.get("used_time", 0) < 0.1:
        rqmt["time"] *= 2
    if last_usage.get("out_of_memory") or rqmt["mem"] - last_usage.get("max", {}).get("rss", 0) < 0.25:
        rqmt["mem"] *= 2
    return rqmt


def check_engine_limits(current_rqmt: dict[str, Any], task: Any) -> dict[str, Any]:
    """The last word on the requirements of each submission."""
    return current_rqmt


def worker_wrapper(job: Any, task_name: str, call: list[str]) -> list[str]:
    """The command that starts a worker, for example inside a container."""
    return call


def file_caching(path: str) -> str:
    """Where a worker reads an input marked `cached`."""
    return path


def on_job_failure(job: Any) -> None:
    """Called in the manager. If it removes the job's error marker, the job goes on."""


def on_job_finished(job: Any) -> None:
    """Called in the manager."""
