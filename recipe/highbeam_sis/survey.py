"""A look at the whole graph that submits nothing, for the commands that only report."""

import os

from highbeam.errors import HighbeamError, suggest
from highbeam_sis.configs import continue_async_configs, load_configs
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.graph import aliases, all_jobs, creators, label, wanted_jobs
from highbeam_sis.core.job import Job
from highbeam_sis.core.toolkit import sis_graph
from highbeam_sis.explain import explain
from highbeam_sis.states import Inspector, JobState

_FINISHED, _WAITING, _RUNNABLE, _HOLD = map(JobState, ("finished", "waiting", "runnable", "hold"))


def load_graph(configs: list[str]) -> None:
    """Load the configs, and let callbacks and async configs add the jobs that they can already."""
    load_configs(configs)
    while due := [target for target in pending_callbacks() if all(path.available() for path in target.required)]:
        for target in due:
            target.complete()
        continue_async_configs()


def pending_callbacks() -> list[targets.Target]:
    return [target for target in targets.registered if type(target) is targets.Target and not target.done]


def survey() -> dict[Job, JobState]:
    """The state of each job, inputs first. An unfinished job is left out if all that read from it have finished."""
    inspector = Inspector(gs.engine())
    states = {job: _state(job, inspector) for job in all_jobs()}
    needed = set(wanted_jobs())
    for job, state in reversed(states.items()):
        job._sis_is_finished = False  # so that a manager still marks it, and calls on_job_finished
        if job in needed and state.state != "finished":
            needed.update(creators(job._sis_inputs))
    return {job: state for job, state in states.items() if job in needed or state.state == "finished"}


def _state(job: Job, inspector: Inspector) -> JobState:
    has_directory = os.access(job._sis_path(), os.F_OK)
    if has_directory and job._sis_finished():
        return _FINISHED
    unavailable = [path for path in job._sis_inputs if not path.available()]
    if missing := [path.get_path() for path in unavailable if not path.creator]:
        return JobState("input_missing", note=min(missing))
    if unavailable:
        return _WAITING
    if not has_directory:
        return _HOLD if job._sis_hold_job else _RUNNABLE
    try:
        state = inspector.inspect(job)
    except Exception as error:
        return JobState("error", note=explain(error))
    job._sis_is_finished = state.state == "finished"  # its last task may have ended with no manager watching
    return state


def find_job(name: str) -> Job:
    """The job with this alias, id or directory, or the only one in whose alias or id `name` occurs."""
    name = name.rstrip("/").removeprefix(f"{gs.ALIAS_DIR}/").removeprefix(f"{gs.WORK_DIR}/")
    found = sis_graph.find(name)
    found = [job for job in found if name in (job.job_id(), *aliases(job), *job._sis_aliases)] or found
    if not found:
        raise HighbeamError(f"The graph has no job {name!r}. {suggest(name, map(label, all_jobs()))}")
    if len(found) > 1:
        some = ", ".join(map(label, found[:8])) + (", ..." if found[8:] else "")
        raise HighbeamError(f"{name!r} fits {len(found)} jobs: {some}")
    return found[0]
