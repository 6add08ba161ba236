"""What the manager needs of an engine, and the engine that chooses between others."""

import os
import signal
import threading
from dataclasses import dataclass
from typing import Any, Self

from highbeam.errors import HighbeamError, suggest
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.runs import MARKED_AS_FAILED, RESUME_ME, Run, Submission

news = threading.Event()  # set when a task ends, to wake the manager


class NoAnswer(Exception):
    """The engine cannot say what is running. That is never taken to mean that nothing is."""


@dataclass(frozen=True)
class Live:
    """A run that is queued or running."""

    state: str
    note: str = ""


@dataclass(frozen=True)
class Ended:
    cause: str
    crashed: bool = False  # by its own fault, so that running it again would not help
    out_of_time: bool = False
    out_of_memory: bool = False
    files_may_be_late: bool = False

    @classmethod
    def with_status(cls, status: int) -> Self:
        """From a worker's exit status, which is negative for a signal."""
        if status == RESUME_ME:
            return cls("it stopped, to be resumed")
        if status == MARKED_AS_FAILED:
            return cls("it failed", files_may_be_late=True)
        if status == 0:
            return cls("it ended without finishing")
        number = -status if status < 0 else status - 128  # a shell reports signal N as 128 + N
        if number == signal.SIGKILL:
            return cls("it was killed, probably for lack of memory", out_of_memory=True)
        if number not in signal.valid_signals():
            return cls(f"the worker exited with status {status}", crashed=True)
        from_outside = number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        return cls(f"it got signal {number} ({signal.strsignal(number)})", crashed=not from_outside)


class EngineBase:
    default_rqmt: Rqmt

    def choose(self, rqmt: Rqmt) -> "EngineBase":
        """The engine that runs such a task."""
        return self

    def begin_cycle(self) -> None:
        """From here on, what was known may be out of date."""

    def find(self, task: Task, run: Run, last: Submission | None, fresh: bool) -> Live | Ended | None:
        """What is known of a run. With `fresh`, that is no older than this cycle."""
        raise NotImplementedError

    def has_room(self, rqmt: Rqmt) -> bool:
        raise NotImplementedError

    def submit(self, task: Task, runs: list[Run], rqmt: Rqmt, notes: Submission, guard: int) -> list[Run]:
        """Submit the runs that there is room for, record them with `notes`, and return them.

        `guard` is the descriptor of the lock that keeps other managers from submitting.
        """
        raise NotImplementedError

    def stop(self) -> list[Run]:
        """End the runs that this process started on this machine, and return them."""
        return []


def worker_call(task: Task, run: Run, with_number: bool) -> list[str]:
    command = gs.SIS_COMMAND.split() if isinstance(gs.SIS_COMMAND, str) else gs.SIS_COMMAND
    call = [*command, "worker", os.path.relpath(run.directory, gs.BASE_DIR), run.task]
    return gs.worker_wrapper(task._job, run.task, [*call, str(run.number)] if with_number else call)


class EngineSelector(EngineBase):
    """Picks by `rqmt["engine"]`, which is "short" for mini tasks."""

    def __init__(self, engines: dict[str, Any], default_engine: str) -> None:
        self.engines = engines
        self.default_engine = default_engine

    def choose(self, rqmt: Rqmt) -> EngineBase:
        name = rqmt.get("engine", self.default_engine)
        if name not in self.engines:
            raise HighbeamError(
                f"The EngineSelector in settings.py has no engine {name!r}. {suggest(name, self.engines)}"
            )
        return self.engines[name].choose(rqmt)

    def begin_cycle(self) -> None:
        for engine in self.engines.values():
            engine.begin_cycle()

    def stop(self) -> list[Run]:
        return [run for engine in self.engines.values() for run in engine.stop()]
