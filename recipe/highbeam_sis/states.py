"""A job's state, worked out from its files and the engine. The manager remembers nothing that a new one would need."""

import time
from dataclasses import dataclass, field

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.job import Job
from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.directory import job_directory, list_files
from highbeam_sis.engines.base import Ended, EngineBase, Live, NoAnswer
from highbeam_sis.requirements import asked_for, to_request
from highbeam_sis.runs import Run, Submission, read_submissions

FAILED = ("error", "retry_error", "interrupted_not_resumable")
TO_SUBMIT = ("interrupted_resumable", "runnable")
LIVE = ("running", "queue", "unknown")
_WORST_FIRST = (*FAILED, *LIVE, *TO_SUBMIT)


@dataclass
class RunState:
    run: Run
    history: list[Submission]
    state: str = "runnable"
    note: str = ""
    ended: Ended | None = None

    @property
    def attempt(self) -> tuple[Run, int]:
        return self.run, len(self.history)


@dataclass
class JobState:
    state: str
    task: Task | None = None  # the first that has not finished
    runs: list[RunState] = field(default_factory=list)  # those of its ids that have not finished
    note: str = ""

    def having(self, states: tuple[str, ...]) -> list[RunState]:
        return [run for run in self.runs if run.state in states]


class Inspector:
    def __init__(self, engine: EngineBase, patience: float = 0) -> None:
        """`patience`: seconds to wait for the files of a run that has left the queue."""
        self.engine = engine
        self._patience = patience
        self._gone_since: dict[tuple[Run, int], float] = {}
        self.errors_reported: set[tuple[Run, int]] = set()

    def asked_for(self, task: Task) -> Rqmt:
        return asked_for(task, self.engine.choose(task.rqmt()).default_rqmt)

    def inspect(self, job: Job, fresh: bool = False) -> JobState:
        """The state of a job whose inputs are there. Without `fresh`, the engine may give an earlier answer."""
        directory = job_directory(job)
        if job._sis_finished():
            return JobState("finished")
        files = list_files(job)
        for task in job._sis_tasks():
            runs = [Run(directory, task.name(), number) for number in task.task_ids()]
            if runs := [run for run in runs if run.name("finished") not in files]:
                state = self._task_state(task, runs, files, fresh)
                if state.runs:
                    held = (job._sis_hold_job or "hold" in files) and state.state in TO_SUBMIT
                    return JobState("hold") if held else state
        return JobState("finished")

    def _task_state(self, task: Task, runs: list[Run], files: set[str], fresh: bool) -> JobState:
        engine = self.engine.choose(to_request(task, self.asked_for(task), [], None))
        histories = read_submissions(runs[0].submit_log)
        states = [RunState(run, histories[run.number]) for run in runs]
        for state in states:
            if state.run.name("error") in files and not has_tries_left(task, state.run):
                state.state = "error"
                continue
            try:
                sighting = engine.find(task, state.run, state.history[-1] if state.history else None, fresh)
                state.state, state.note = self._run_state(task, state, sighting, state.run.name("log") in files)
            except NoAnswer as error:
                state.state, state.note = "unknown", str(error)
        states = [state for state in states if state.state != "finished"]
        if not states:
            return JobState("finished")
        worst = min(states, key=lambda state: _WORST_FIRST.index(state.state))
        return JobState(worst.state, task, states, worst.note)

    def _run_state(self, task: Task, state: RunState, sighting: Live | Ended | None, has_log: bool) -> tuple[str, str]:
        if isinstance(sighting, Live):
            # The first log shows a start sooner than the next query does.
            return ("running", "") if has_log and len(state.history) == 1 else (sighting.state, sighting.note)
        if state.attempt in self.errors_reported or state.run.file("error").exists():
            return _outcome(task, state)  # by its files alone: removing the marker is a way to go on
        if sighting and sighting.files_may_be_late and not task.continuable and self._is_patient_with(state):
            return "running", "waiting for its files to appear"
        if (not sighting or sighting.files_may_be_late) and state.run.has_worker():
            return "running", ""
        state.ended = sighting
        return _outcome(task, state)

    def _is_patient_with(self, state: RunState) -> bool:
        since = self._gone_since.setdefault(state.attempt, time.monotonic())
        return time.monotonic() - since < self._patience


def _outcome(task: Task, state: RunState) -> tuple[str, str]:
    """Of a run that has no process. It may have ended just now, so its files are looked at anew."""
    run, cause = state.run, state.ended.cause if state.ended else "its worker is gone"
    if run.file("finished").exists():
        return "finished", ""
    if run.file("error").exists():
        return ("runnable", "trying again after an error") if has_tries_left(task, run) else ("error", "")
    if state.ended and state.ended.crashed:
        return ("runnable" if has_tries_left(task, run) else "error"), cause
    has_started = run.file("log").exists()
    if has_started and not task.resumeable():
        return "interrupted_not_resumable", f"{cause}, and the task is not resumable"
    progress = (task._job.completed_fraction() or 0) if state.history else 0
    fruitless = sum((submission.get("completed_fraction") or 0) >= progress for submission in state.history)
    if fruitless > gs.MAX_SUBMIT_RETRIES:
        return "retry_error", f"{cause}, after {fruitless} submissions without progress"
    if has_started:
        return "interrupted_resumable", cause
    return "runnable", cause if state.ended else ""


def failed_tries(run: Run) -> int:
    return len(list(run.directory.glob(f"{run.name('log')}.error.*")))


def has_tries_left(task: Task, run: Run) -> bool:
    return task.tries > 1 and failed_tries(run) + 1 < task.tries


def put_error_away(run: Run) -> None:
    """Keep the log of a failed try under another name, and remove the error marker."""
    log = run.file("log")
    log.touch()
    log.rename(f"{log}.error.{failed_tries(run) + 1:02}")
    run.file("error").unlink(missing_ok=True)
