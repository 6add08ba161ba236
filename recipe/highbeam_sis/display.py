"""What the manager prints: a line for each event, and below them the progress of running tasks."""

import itertools
import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.graph import label
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath
from highbeam_sis.runs import Run, last_lines
from highbeam_sis.states import FAILED, LIVE, JobState, RunState
from highbeam_sis.submission import Request

_CONTROL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")
_MOST_ROWS = 20


class Display:
    """Plain lines, for a log file or a pipe."""

    progress_interval = 10.0

    def __init__(self) -> None:
        self._started: dict[Job, float] = {}
        self._shown: set[tuple[str, str]] = set()
        self._shown_at = time.monotonic()
        self._warned_at: dict[str, float] = {}

    def event(self, word: str, text: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {word:<9} {text}", flush=True)

    def warn(self, text: str) -> None:
        if time.monotonic() - self._warned_at.get(text, -math.inf) > 600:
            self._warned_at[text] = time.monotonic()
            self.event("warning", text)

    def waiting_for(self, path: AbstractPath) -> None:
        self.warn(f"{path.rel_path()} has not appeared, although its job has finished. Waiting.")

    def submitted(self, job: Job, request: Request, runs: list[Run]) -> None:
        self._started.setdefault(job, time.monotonic())
        text = _title(job, runs)
        if cause := request.runs[0].note:
            self.event("again", f"{text}: {cause}; now with {request.rqmt['time']:.3g} h, {request.rqmt['mem']:.3g} GB")
        else:
            self.event("submitted", text)

    def finished(self, job: Job) -> None:
        took = f" in {_duration(time.monotonic() - self._started.pop(job))}" if job in self._started else ""
        self.event("finished", label(job) + took)

    def failed(self, job: Job, state: JobState) -> None:
        self.event("FAILED", _describe_failure(job, state))

    def progress(self, live: dict[Job, JobState], states: Iterable[JobState]) -> None:
        for state in live.values():
            if state.state == "unknown":
                self.warn(f"{state.note}. Waiting.")
        if time.monotonic() - self._shown_at >= self.progress_interval:
            self._shown_at = time.monotonic()
            self._show(list(itertools.islice(_rows(live), _MOST_ROWS)), states)

    def _show(self, rows: list[tuple[Job, str, str, str]], states: Iterable[JobState]) -> None:
        for _, state, title, text in rows:
            if (title, text) not in self._shown:
                self.event(state, f"{title}: {text}" if text else title)
        self._shown = {(title, text) for _, _, title, text in rows}

    def close(self) -> None:
        pass


class TerminalDisplay(Display):
    """The same lines in colour, above a table that is redrawn in place."""

    progress_interval = 0.2
    _live: Any = None  # made on first use: importing rich would slow down a run that has nothing to do

    def event(self, word: str, text: str) -> None:
        from rich.text import Text

        colour = {"FAILED": "bold red", "finished": "green", "warning": "yellow", "again": "yellow"}.get(word, "cyan")
        line = Text.assemble((time.strftime("%H:%M:%S "), "dim"), (f"{word:<9} ", colour), text)
        self._area().console.print(line, soft_wrap=True)

    def _show(self, rows: list[tuple[Job, str, str, str]], states: Iterable[JobState]) -> None:
        from rich.console import Group
        from rich.text import Text

        width = max((len(title) for _, _, title, _ in rows), default=0)
        lines = []
        for job, state, title, text in rows:
            elapsed = _duration(time.monotonic() - self._started.setdefault(job, time.monotonic()))
            parts = (f"{elapsed:>8} ", "dim"), (f"{state:<9} ", "cyan"), (f"{title:<{width}}  ", "bold"), text
            lines.append(Text.assemble(*parts, no_wrap=True, overflow="ellipsis"))
        self._area().update(Group(*lines, Text(count_states(state.state for state in states), "dim")), refresh=True)

    def _area(self) -> Any:
        if self._live is None:
            from rich.live import Live

            self._live = Live(auto_refresh=False, transient=True)
            self._live.start()
        return self._live

    def close(self) -> None:
        if self._live:
            self._live.stop()


def open_display() -> Display:
    return TerminalDisplay() if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" else Display()


def count_states(states: Iterable[str]) -> str:
    return ", ".join(f"{count} {state}" for state, count in sorted(Counter(states).items()))


def _describe_failure(job: Job, state: JobState) -> str:
    failures = [failure.run for failure in state.having(FAILED)]
    if not failures:
        return f"{label(job)}: {state.note}"
    log, message = failures[0].log(), _error_message(failures[0])
    lines = last_lines(log, gs.PRINT_ERROR_LINES) if gs.PRINT_ERROR and not message else []
    head = ": ".join(filter(None, [_title(job, failures), message or state.note]))
    return "\n".join([head, *(f"    {_plain(line)}" for line in lines), f"  Log: {os.path.relpath(log)}"])


def cause_of_failure(state: JobState) -> str:
    run = state.having(FAILED)[0].run
    return _error_message(run) or state.note or _plain("".join(last_lines(run.log(), 1)))


def _error_message(run: Run) -> str:
    """The message of a HighbeamError, which says it all."""
    marker = "\n".join(last_lines(run.file("error"), gs.PRINT_ERROR_LINES))
    return marker.removeprefix("error: ") if marker.startswith("error: ") else ""


def progress_of(job: Job, state: RunState) -> str:
    last_line = "".join(last_lines(state.run.file("log"), 1))
    try:
        info = job.info()
    except Exception as error:  # it often reads a file that the task is writing
        info = f"(info() raised {error!r})"
    return _plain(" ".join(filter(None, [state.note or last_line, info])))


def _rows(live: dict[Job, JobState]) -> Iterator[tuple[Job, str, str, str]]:
    for shown in LIVE:
        for job, state in live.items():
            for run in state.having((shown,)):
                yield job, shown, _title(job, [run.run]), progress_of(job, run)


def _title(job: Job, runs: list[Run]) -> str:
    """The job, with the task and its ids where there are several."""
    tasks = job._sis_tasks()
    parts = [runs[0].task] if len(tasks) > 1 else []
    count = next(len(task.task_ids()) for task in tasks if task.name() == runs[0].task)
    if count > 1:
        parts.append(f"{runs[0].number}/{count}" if len(runs) == 1 else f"{len(runs)} of {count}")
    return label(job) + (f" [{' '.join(parts)}]" if parts else "")


def _plain(text: str) -> str:
    return _CONTROL_CODES.sub("", text)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes else f"{seconds:.1f} s"
