"""The process that runs one task id."""

import contextlib
import json
import logging
import os
import pathlib
import signal
import string
import subprocess
import sys
import time

from highbeam.errors import HighbeamError, suggest
from highbeam.files import write_text
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.job import Job, job_finished
from highbeam_sis.core.job_path import AbstractPath
from highbeam_sis.directory import load_job
from highbeam_sis.explain import explain
from highbeam_sis.heartbeat import heartbeat
from highbeam_sis.locks import locked
from highbeam_sis.machine import THREAD_VARIABLES, thread_limits
from highbeam_sis.runs import MARKED_AS_FAILED, RESUME_ME, RQMT_VARIABLE, Run
from highbeam_sis.versions import record_versions

# How a task's subprocess ends when it is stopped from outside, as seen directly and through a shell.
_INTERRUPTIONS = {RESUME_ME, -signal.SIGKILL, 128 + signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM}


def worker(directory: str, task_name: str, number: int | None) -> int:
    """Returns the exit status. A task that has ended already is not run again, whoever asks."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Slurm's time warning; a task that can save installs a handler
    run = Run(pathlib.Path(directory).absolute(), task_name, number or int(os.environ.get("SLURM_ARRAY_TASK_ID", 1)))
    rqmt = json.loads(os.environ.pop(RQMT_VARIABLE, "{}"))
    several_nodes = rqmt.get("multi_node_slots", 1) > 1
    rank = int(os.environ["SLURM_PROCID"]) if several_nodes else 0
    if job_finished(directory):
        return 0
    with contextlib.ExitStack() as stack:
        if rank == 0:
            stack.enter_context(locked(run.file("engine/lock")))
        if job_finished(directory) or run.file("finished").exists():
            return 0
        if run.file("error").exists():
            return MARKED_AS_FAILED
        _redirect_output(_log(run, rank))
        if "cpu" in rqmt:
            os.environ.update(thread_limits(rqmt["cpu"]))
        try:
            with heartbeat(run, rqmt) if rank == 0 else contextlib.nullcontext():
                is_complete = _run_task(run)
        except (Exception, SystemExit) as error:
            return _leave_outcome(run, rank, error)
        if is_complete and not several_nodes:
            run.file("finished").touch()
    return 0


def _log(run: Run, rank: int) -> str:
    return f"{run.file('log')}.{rank}" if rank else str(run.file("log"))


def _redirect_output(log: str) -> None:
    """At the level of descriptors, so that it holds for C code and subprocesses too."""
    with open(log, "a") as file:
        if file.tell():
            print(f"\n--- Resumed at {time.strftime('%F %T')} on {os.uname().nodename} ---", file=file)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    logging.basicConfig(format="[%(asctime)s] %(levelname)s: %(message)s", level=logging.INFO)


def _run_task(run: Run) -> bool:
    AbstractPath.cacheing_enabled = True
    job = load_job(run.directory)
    for output in job._sis_outputs.values():
        output.cached = False
    record_versions(run, type(job))
    _wait_for_inputs(job)
    tasks = {task.name(): task for task in job._sis_tasks()}
    if run.task not in tasks:
        raise HighbeamError(f"{job.job_id()} has no task {run.task!r}. {suggest(run.task, tasks)}")
    _set_environment(job)
    os.chdir(run.directory / "work")
    tasks[run.task].call(run.number)
    return not tasks[run.task].continuable


def _wait_for_inputs(job: Job) -> None:
    """This node may see a network file system later than the manager's does."""
    deadline = time.monotonic() + gs.WAIT_PERIOD_FOR_INPUTS_AVAILABLE
    for file in sorted(path.get_path() for path in job._sis_inputs if not path._available):
        if not os.path.exists(file):
            print(f"Waiting for {file}")
        while not os.path.exists(file) and time.monotonic() < deadline:
            time.sleep(0.2)
        if not os.path.exists(file) and gs.TASK_INPUTS_MUST_BE_AVAILABLE:
            raise HighbeamError(f"The input {file} does not exist on {os.uname().nodename}.")


def _set_environment(job: Job) -> None:
    original = dict(os.environ)
    changes = list(job._sis_environment)
    if gs.CLEANUP_ENVIRONMENT:
        for name in original.keys() - {*gs.DEFAULT_ENVIRONMENT_KEEP, *THREAD_VARIABLES}:
            del os.environ[name]
        changes[:0] = [(name, value, False) for name, value in gs.DEFAULT_ENVIRONMENT_SET.items()]
    for name, value, verbatim in changes:
        try:
            os.environ[name] = value if verbatim else string.Template(str(value)).substitute(original)
        except KeyError as error:
            raise HighbeamError(f"Cannot set {name} to {value!r}: the variable {error} is not set.") from None


def _leave_outcome(run: Run, rank: int, error: BaseException) -> int:
    """An interruption leaves no marker, and passes its exit status on to the engine."""
    if isinstance(error, SystemExit) and error.code == RESUME_ME:
        return RESUME_ME
    if isinstance(error, subprocess.CalledProcessError) and error.returncode in _INTERRUPTIONS:
        print(error, file=sys.stderr)
        return error.returncode if error.returncode > 0 else 128 - error.returncode
    message = f"error: {error}" if isinstance(error, HighbeamError) else ""
    print(f"\n{message or explain(error)}", file=sys.stderr)  # a progress bar may have left its line open
    if rank:  # the manager shows the log of rank 0
        message = f"error: rank {rank} failed with {error!r}. See {_log(run, rank)}"
    write_text(run.file("error"), message)
    return MARKED_AS_FAILED
