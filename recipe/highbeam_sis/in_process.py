"""Running jobs without a manager, for scripts, debuggers and the tests of jobs."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.graph import creators, inputs_first
from highbeam_sis.core.job import Job, created_jobs
from highbeam_sis.core.tools import extract_paths
from highbeam_sis.dependencies import unfinished_creator
from highbeam_sis.directory import job_directory, load_job, set_up


@contextlib.contextmanager
def experiment(directory: StrPath) -> Iterator[None]:
    """Within the block, `directory` is the experiment directory. Jobs and targets from before are forgotten."""
    created_jobs.clear()
    targets.registered.clear()
    outer, gs.BASE_DIR = gs.BASE_DIR, os.path.abspath(directory)
    try:
        with contextlib.chdir(directory):
            yield
    finally:
        gs.BASE_DIR = outer


def run_in_process(wanted: Any) -> None:
    roots = [wanted] if isinstance(wanted, Job) else creators(extract_paths(wanted))
    for job in inputs_first(roots, skip=Job._sis_finished):
        while not job._sis_runnable():
            missing = [path for path in job._sis_inputs if not path.available()]
            if not any(map(unfinished_creator, missing)):
                raise HighbeamError(f"{job.job_id()} needs {missing[0].get_path()}, which does not exist.")
            run_in_process(missing)
        if not job._sis_finished():
            _run(job)


def _run(job: Job) -> None:
    set_up(job)
    directory = job_directory(job)
    with contextlib.chdir(directory / "work"):
        for index, task in enumerate(job._sis_tasks()):
            for task_id in task.task_ids():
                # A fresh copy each time, as a worker gets: tasks cannot talk through attributes.
                load_job(directory)._sis_tasks()[index].call(task_id)
    (directory / "finished").touch()
