import json
import sys
from collections import Counter

from highbeam_sis.core.graph import aliases, label
from highbeam_sis.core.job import Job
from highbeam_sis.display import cause_of_failure, count_states, progress_of
from highbeam_sis.states import FAILED, LIVE, JobState
from highbeam_sis.survey import load_graph, survey

_MOST_OF_ONE_STATE = 20


def status(configs: list[str], as_json: bool, every_job: bool) -> int:
    load_graph(configs)
    states = survey()
    if as_json:
        jobs = [
            {
                "id": job.job_id(),
                "aliases": aliases(job),
                "state": state.state,
                "task": state.task and state.task.name(),
                "note": _note(job, state),
            }
            for job, state in states.items()
        ]
        print(json.dumps({"version": 1, "counts": Counter(state.state for state in states.values()), "jobs": jobs}))
    elif every_job:
        print_states(states, hidden=(), most=sys.maxsize)
    else:
        print_states(states)
    return 0


def print_states(
    states: dict[Job, JobState], hidden: tuple[str, ...] = ("finished", "waiting"), most: int = _MOST_OF_ONE_STATE
) -> None:
    """A line for each job, up to `most` of each state, and then the counts."""
    seen: Counter[str] = Counter()
    for job, state in states.items():
        seen[state.state] += 1
        if state.state not in hidden and seen[state.state] <= most:
            note = _note(job, state).partition("\n")[0]
            print(f"{state.state:<9} {label(job)}" + (f": {note}" if note else ""))
    print(f"Jobs: {count_states(seen.elements()) or 'none'}.")


def _note(job: Job, state: JobState) -> str:
    if state.state in LIVE:
        return progress_of(job, state.having((state.state,))[0])
    if state.state in FAILED and state.runs:
        return cause_of_failure(state)
    return state.note
