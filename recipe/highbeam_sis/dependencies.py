"""Who waits for which file. Each input is checked off once, so the work grows linearly with the graph."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable

from highbeam.errors import HighbeamError
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.graph import creators
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath


class Dependencies:
    def __init__(self) -> None:
        self.late: dict[Job, AbstractPath] = {}  # inputs that are finished but cannot be seen yet
        self._unmet: dict[Job, list[AbstractPath]] = {}
        self._on_job: dict[Job, dict[Job, None]] = defaultdict(dict)
        self._on_file: dict[Job, None] = {}

    def are_met(self, job: Job) -> bool:
        """Whether all inputs are there. If not, the job is noted under the first that is missing."""
        self.late.pop(job, None)
        self._on_file.pop(job, None)
        if job not in self._unmet:
            self._unmet[job] = sorted(job._sis_inputs)
        unmet = self._unmet[job]
        while unmet:
            path = unmet[-1]
            if is_late(path):
                self.late[job] = path
                return False
            if not path.available():
                maker = unfinished_creator(path)
                (self._on_job[maker] if maker else self._on_file)[job] = None
                return False
            unmet.pop()
        return True

    def renew(self, job: Job) -> list[Job]:
        """Take in the inputs that update() has added, and return the jobs that make them."""
        del self._unmet[job]
        return creators(job._sis_inputs)

    def released_by(self, job: Job) -> Iterable[Job]:
        return self._on_job.pop(job, ())

    def to_poll(self, live: Iterable[Job]) -> list[Job]:
        """Jobs whose next input may appear without any job ending."""
        early = [job for creator in live for job in self._on_job.get(creator, ()) if self._may_come_early(job)]
        return [*self.late, *self._on_file, *early]

    def _may_come_early(self, job: Job) -> bool:
        if not self._unmet.get(job):
            return False
        path = self._unmet[job][-1]
        return bool(path._available or (path.creator and type(path.creator).path_available is not Job.path_available))


def unfinished_creator(path: AbstractPath) -> Job | None:
    return path.creator if path.creator and not path.creator._sis_finished() else None


def is_late(path: AbstractPath) -> bool:
    """Whether to wait for an output of a finished job: a network file system may show the marker first."""
    if not path.creator or path._available or unfinished_creator(path) or os.path.exists(path.get_path()):
        return False
    ended = os.path.getmtime(path.creator._sis_path(abspath=True))
    if time.time() - ended < gs.WAIT_PERIOD_FOR_INPUTS_AVAILABLE:
        return True
    if gs.TASK_INPUTS_MUST_BE_AVAILABLE:
        raise HighbeamError(f"{path.rel_path()} does not exist, although its job has finished.")
    return False
