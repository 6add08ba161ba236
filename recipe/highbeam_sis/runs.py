"""The files through which manager and worker talk about one task id."""

import ast
import json
import os
import pathlib
import time
from collections import defaultdict
from typing import Any, NamedTuple

from highbeam_sis.locks import is_locked

RESUME_ME = 75  # EX_TEMPFAIL: the exit status of a task that has saved its state and stopped early
MARKED_AS_FAILED = 70  # EX_SOFTWARE: that of a worker which has written the error marker
RQMT_VARIABLE = "HIGHBEAM_SIS_RQMT"  # tells a worker what was requested for it
_SILENCE_OF_THE_DEAD = 100  # seconds; upstream's workers beat once a minute
_TAIL_BYTES = 2**16

Submission = dict[str, Any]


class Run(NamedTuple):
    """One process's share of a task."""

    directory: pathlib.Path
    task: str
    number: int

    def name(self, kind: str) -> str:
        return f"{kind}.{self.task}.{self.number}"

    def file(self, kind: str) -> pathlib.Path:
        """Kinds: log, finished, error, usage, versions, engine/output, engine/lock."""
        return self.directory / self.name(kind)

    @property
    def submit_log(self) -> pathlib.Path:
        return self.directory / f"submit_log.{self.task}"

    def log(self) -> pathlib.Path:
        """A worker that could not start has written only to the engine's file."""
        return self.file("log") if self.file("log").exists() else self.file("engine/output")

    def usage(self) -> dict[str, Any]:
        try:
            return ast.literal_eval(self.file("usage").read_text())
        except (FileNotFoundError, SyntaxError):  # upstream rewrites the file in place
            return {}

    def has_worker(self) -> bool:
        """Whether a worker is alive, whoever started it."""
        if is_locked(self.file("engine/lock")):
            return True
        usage = self.usage()
        if not usage or usage.get("ended") or time.time() - self.file("usage").stat().st_mtime > _SILENCE_OF_THE_DEAD:
            return False
        if usage.get("host") != os.uname().nodename:
            return True  # locks do not reach across every network file system
        return "ended" not in usage and _process_exists(usage["pid"])  # only upstream's worker runs without the lock


def _process_exists(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def record_submission(runs: list[Run], submission: Submission) -> None:
    literal = json.loads(json.dumps(submission, default=str))
    with open(runs[0].submit_log, "a") as log:
        log.write(f"{([run.number for run in runs], literal)!r}\n")


def read_submissions(submit_log: pathlib.Path) -> dict[int, list[Submission]]:
    """For each task id, its submissions, oldest first."""
    by_number = defaultdict(list)
    if submit_log.exists():
        for line in submit_log.read_text().splitlines():
            numbers, submission = ast.literal_eval(line)
            for number in numbers:
                by_number[number].append(submission)
    return by_number


def last_lines(file: pathlib.Path, count: int) -> list[str]:
    try:
        with open(file, "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return visible_lines(stream.read())[-count:]
    except FileNotFoundError:
        return []


def visible_lines(log: bytes) -> list[str]:
    """The lines as a terminal would leave them: of a progress bar's redrawings, only the last."""
    lines = log.decode(errors="replace").strip("\n").rstrip().split("\n")
    return [line.rstrip().rpartition("\r")[2] for line in lines] if log.strip() else []
