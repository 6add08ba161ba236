"""Handing a job's next runs to an engine."""

from collections import defaultdict
from typing import NamedTuple

from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.engines.base import EngineBase
from highbeam_sis.requirements import to_request
from highbeam_sis.runs import Run
from highbeam_sis.states import TO_SUBMIT, Inspector, JobState, RunState, put_error_away


class Request(NamedTuple):
    """Runs of one task that need the same resources."""

    task: Task
    runs: list[RunState]
    asked: Rqmt
    rqmt: Rqmt
    engine: EngineBase

    def submit(self, guard: int) -> list[Run]:
        for state in self.runs:
            if state.run.file("error").exists() or (state.ended and state.ended.crashed):
                put_error_away(state.run)
        notes = {"asked": self.asked, "completed_fraction": self.task._job.completed_fraction()}
        return self.engine.submit(self.task, [state.run for state in self.runs], self.rqmt, notes, guard)


def requests_for(state: JobState, inspector: Inspector) -> list[Request]:
    task = state.task
    assert task
    asked = inspector.asked_for(task)
    rqmts: dict[str, Rqmt] = {}
    groups = defaultdict(list)
    first_request = to_request(task, asked, [], None)
    for run in state.having(TO_SUBMIT):
        rqmt = to_request(task, asked, run.history, _last_usage(run)) if run.history else first_request
        rqmts[repr(rqmt)] = rqmt
        groups[repr(rqmt)].append(run)
    return [Request(task, groups[key], asked, rqmt, inspector.engine.choose(rqmt)) for key, rqmt in rqmts.items()]


def _last_usage(state: RunState) -> dict[str, object] | None:
    if state.state != "interrupted_resumable":
        return None
    causes = ("out_of_time", "out_of_memory")
    return state.run.usage() | {cause: True for cause in causes if getattr(state.ended, cause, False)}
