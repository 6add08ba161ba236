"""Moves jobs from waiting to finished. A cycle looks only at jobs that are live or that an event has touched."""

import pathlib
from collections import defaultdict, deque

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.graph import inputs_first
from highbeam_sis.core.job import Job
from highbeam_sis.dependencies import Dependencies
from highbeam_sis.directory import archive, has_finished_parts, job_directory, list_files, set_aside, set_up
from highbeam_sis.display import Display
from highbeam_sis.engines.base import EngineBase, NoAnswer
from highbeam_sis.explain import explain
from highbeam_sis.locks import locked
from highbeam_sis.states import FAILED, LIVE, TO_SUBMIT, Inspector, JobState
from highbeam_sis.submission import Request, requests_for


class Scheduler:
    def __init__(self, engine: EngineBase, display: Display) -> None:
        self.dependencies = Dependencies()
        self.states: dict[Job, JobState] = {}
        self.live: dict[Job, JobState] = {}
        self.failed: set[Job] = set()
        self._stalled: dict[Job, set[str]] = {}  # the files of failed and held jobs, to notice when a user clears them
        self._engine, self._display = engine, display
        self._inspector = Inspector(engine, patience=gs.WAIT_PERIOD_JOB_FS_SYNC)
        self._due: deque[Job] = deque()
        # Jobs that wait for room, grouped by what they need: if the first does not fit, neither do the others.
        self._backlog: dict[str, dict[Job, Request]] = defaultdict(dict)
        self._set_up: set[Job] = set()
        self._complete_inputs: set[Job] = set()  # jobs to which update() adds no more

    def add(self, wanted: list[Job]) -> None:
        """Take on these jobs and the unfinished jobs that they need."""
        for job in inputs_first(wanted, skip=lambda job: job in self.states or job._sis_finished()):
            self.states[job] = JobState("waiting")
            self._due.append(job)

    def is_busy(self) -> bool:
        return bool(self.live or self._due or any(self._backlog.values()) or self.dependencies.late)

    def has_news(self) -> bool:
        return bool(self._due)

    def cycle(self) -> None:
        self._due += [*self.live, *self.dependencies.to_poll(self.live)]
        self._due += [job for job, files in self._stalled.items() if list_files(job) != files]
        if not self.is_busy():
            return
        work = pathlib.Path(gs.BASE_DIR, gs.WORK_DIR)
        work.mkdir(parents=True, exist_ok=True)
        # Managers of one work directory take turns, so what one sees stays true until it has acted.
        with locked(work / ".manager.lock") as guard:
            self._engine.begin_cycle()
            while self._due:
                self._examine(self._due.popleft())
            for jobs in list(self._backlog.values()):
                self._submit_from(jobs, guard)

    def _examine(self, job: Job, fresh: bool = False) -> None:
        try:
            if job._sis_finished() or self._has_inputs(job):
                state = self._inspector.inspect(job, fresh)
                if state.state in FAILED and job not in self.failed and not fresh:
                    state = self._inspector.inspect(job, fresh=True)
                self._settle(job, state)
        except Exception as error:  # a fault in one job's update() or tasks() must not stop the others
            self._settle(job, JobState("error", note=explain(error)))

    def _has_inputs(self, job: Job) -> bool:
        while job not in self._complete_inputs and self.dependencies.are_met(job):
            known = len(job._sis_inputs)
            job.update()
            if len(job._sis_inputs) == known:
                self._complete_inputs.add(job)
            else:
                self.add(self.dependencies.renew(job))
        if late := self.dependencies.late.get(job):
            self._display.waiting_for(late)
        return job in self._complete_inputs

    def _settle(self, job: Job, state: JobState) -> None:
        previous, self.states[job] = self.states[job], state
        self.live.pop(job, None)
        self._stalled.pop(job, None)
        job._sis_failed = state.state in FAILED
        if state.having(LIVE):
            self.live[job] = state
        if job._sis_failed:
            self._fail(job, state)
            return
        self.failed.discard(job)
        if state.state == "hold":
            self._stalled[job] = list_files(job)
        elif state.state == "finished" and previous.state != "finished":
            self._finish(job)
        elif state.having(TO_SUBMIT):
            request = requests_for(state, self._inspector)[0]
            self._backlog[repr(request.rqmt)][job] = request

    def _finish(self, job: Job) -> None:
        if not job._sis_finished():
            job_directory(job).mkdir(parents=True, exist_ok=True)
            (job_directory(job) / "finished").touch()
            gs.on_job_finished(job)
            if gs.JOB_AUTO_CLEANUP:
                try:
                    archive(job)
                except OSError as error:
                    self._display.warn(f"Could not clean up {job._sis_path()}: {error}")
        self._display.finished(job)
        self._due += self.dependencies.released_by(job)

    def _fail(self, job: Job, state: JobState) -> None:
        for failure in state.having(("error",)):
            self._inspector.errors_reported.add(failure.attempt)
            if not failure.run.file("error").exists():  # a worker that crashed could not write it
                with open(failure.run.log(), "a") as log:
                    print(f"\nThe task failed: {failure.note}.", file=log)
                failure.run.file("error").touch()
        self._stalled[job] = list_files(job)
        if job not in self.failed:
            self.failed.add(job)
            self._display.failed(job, state)
            gs.on_job_failure(job)
            if list_files(job) != self._stalled[job]:
                self._due.append(job)

    def _submit_from(self, jobs: dict[Job, Request], guard: int) -> None:
        while jobs:
            job, request = next(iter(jobs.items()))
            if not request.engine.has_room(request.rqmt):
                return
            self._examine(job, fresh=True)  # another manager may have taken it meanwhile
            del jobs[job]
            if self.states[job].state not in FAILED and self.states[job].having(TO_SUBMIT):
                self._submit(job, guard)

    def _submit(self, job: Job, guard: int) -> None:
        self.live[job] = self.states[job]
        try:
            if job not in self._set_up or not (job_directory(job) / "job.save").exists():
                set_up(job)
                self._set_up.add(job)
            for request in requests_for(self.states[job], self._inspector):
                if request.engine.has_room(request.rqmt) and (runs := request.submit(guard)):
                    self._display.submitted(job, request, runs)
        except NoAnswer as error:
            self._display.warn(f"{error}. Waiting.")
        except Exception as error:
            self._settle(job, JobState("error", note=explain(error)))

    def stop(self) -> None:
        """End the local tasks. A job that cannot resume is set aside for a fresh start, if that loses nothing."""
        stopped = [run for run in self._engine.stop() if not run.file("finished").exists()]
        for run in stopped:
            run.file("error").unlink(missing_ok=True)
            run.submit_log.unlink(missing_ok=True)  # so that it does not count against MAX_SUBMIT_RETRIES
        directories = {run.directory for run in stopped}
        for job, state in self.states.items():
            if state.task and not state.task.resumeable() and job_directory(job) in directories:
                others_go_on = any(other.run not in stopped and other.run.has_worker() for other in state.runs)
                if not others_go_on and not has_finished_parts(job):
                    set_aside(job)
