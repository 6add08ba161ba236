from highbeam.errors import HighbeamError
from highbeam_sis.core.graph import label
from highbeam_sis.core.job import Job
from highbeam_sis.directory import has_finished_parts, set_aside
from highbeam_sis.manager import run_graph
from highbeam_sis.states import FAILED, LIVE, JobState, put_error_away
from highbeam_sis.survey import find_job, load_graph, survey


def retry(configs: list[str], name: str | None, keep: bool) -> int:
    load_graph(configs)
    states = survey()
    failed = [job for job, state in states.items() if state.state in FAILED]
    if name:
        chosen = find_job(name)
        if chosen not in failed:
            raise HighbeamError(f"{label(chosen)} has not failed.")
        failed = [chosen]
    for job in failed:
        _reset(job, states[job], keep)
    return run_graph()


def _reset(job: Job, state: JobState, keep: bool) -> None:
    if not state.task:  # it failed in the manager, which left no trace
        return
    if state.having(LIVE):
        print(f"Not retrying {label(job)} yet: some of its task ids are still running.")
    elif keep or state.task.resumeable():
        for failure in state.having(FAILED):
            put_error_away(failure.run)
        state.runs[0].run.submit_log.unlink(missing_ok=True)
    elif has_finished_parts(job):
        flag = "-cio" if state.state == "interrupted_not_resumable" else "-co"
        print(
            f"Not retrying {label(job)}: a part of it has finished, and its task {state.task.name()!r} is not "
            "resumable. `sis retry --keep` runs only what failed, on top of the files that it left. "
            f"`sis manager -r {flag}` starts the whole job afresh."
        )
    else:
        set_aside(job)  # a task that is not resumable may stumble over its own leftovers
