"""One step of a job."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from highbeam.errors import HighbeamError, suggest

if TYPE_CHECKING:
    from highbeam_sis.core.job import Job

Rqmt = dict[str, Any]


class Task:
    """Calls the job's method `start` once for each entry of `args`, spread over `parallel` processes.

    `resume` permits running it again after an interruption, and `tries` after an error.
    """

    _job: "Job"

    def __init__(
        self,
        start: str,
        resume: str | None = None,
        rqmt: Rqmt | None = None,
        args: Iterable[Any] | None = None,
        mini_task: bool = False,
        update_rqmt: Callable[..., Rqmt] | None = None,
        parallel: int = 0,
        tries: int = 1,
        continuable: bool = False,
    ) -> None:
        self._start = start
        self._resume = resume
        self._rqmt = {**(rqmt or {}), **({"engine": "short"} if mini_task else {})}
        self._args = [()] if args is None else list(args)
        self._update_rqmt = update_rqmt
        self._parallel = parallel or len(self._args)
        self.mini_task = mini_task
        self.tries = tries
        self.continuable = continuable

    def set_job(self, job: "Job") -> None:
        if not callable(getattr(job, self._start, None)):
            methods = [name for name in vars(type(job)) if not name.startswith("_")]
            raise HighbeamError(f"{type(job).__name__} has no method {self._start!r}. {suggest(self._start, methods)}")
        self._job = job

    def name(self) -> str:
        return self._start

    def rqmt(self) -> Rqmt:
        return self._rqmt

    def resumeable(self) -> bool:
        return self._resume is not None

    def task_ids(self) -> list[int]:
        return list(range(1, self._parallel + 1))

    def call(self, task_id: int) -> None:
        """Make the calls that fall to one task id. Earlier ids take the remainder."""
        share, remainder = divmod(len(self._args), self._parallel)
        first, end = (share * index + min(index, remainder) for index in (task_id - 1, task_id))
        for arguments in self._args[first:end]:
            getattr(self._job, self._start)(*(arguments if isinstance(arguments, (list, tuple)) else [arguments]))
