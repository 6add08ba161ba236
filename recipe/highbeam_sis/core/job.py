"""Jobs: one object, and one directory, for each class and set of arguments."""

import copy
import functools
import inspect
import os
import re
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from highbeam.errors import HighbeamError, suggest
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import tools
from highbeam_sis.core.hash import UnhashableError
from highbeam_sis.core.job_path import AbstractPath, Path, Variable
from highbeam_sis.core.task import Rqmt, Task

created_jobs: dict[str, "Job"] = {}
_VALID_HASH = re.compile(r"[A-Za-z0-9._/-]*")


class JobSingleton(type):
    """Makes a constructor call return the existing job if its id is known."""

    def __call__(cls: Any, *args: Any, sis_tags: set[str] | None = None, **kwargs: Any) -> Any:
        job_id = _job_id(cls, _named_arguments(cls, args, kwargs))
        job = created_jobs.get(job_id)
        if job is None:
            job = object.__new__(cls)
            job._sis_init(job_id, *copy.deepcopy((args, kwargs)), sis_tags)
            created_jobs[job_id] = job
        job._sis_alias_prefixes.add(gs.ALIAS_AND_OUTPUT_SUBDIR)
        return job


@functools.cache
def _signature(cls: Any) -> inspect.Signature:
    _, *parameters = inspect.signature(cls.__init__, follow_wrapped=False).parameters.values()
    return inspect.Signature(parameters)


def _named_arguments(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = _signature(cls)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = [name for name in kwargs if name not in signature.parameters]
        cause = f"unknown argument {unknown[0]!r}. {suggest(unknown[0], signature.parameters)}" if unknown else error
        raise _ArgumentError(f"{cls.__name__}: {cause}") from None
    bound.apply_defaults()
    return bound.arguments


class _ArgumentError(HighbeamError, TypeError):
    pass


def _job_id(cls: Any, arguments: dict[str, Any]) -> str:
    try:
        digest = cls.hash(arguments)
    except UnhashableError as error:
        raise UnhashableError(f"{cls.__name__}: {error}") from None
    except RecursionError:
        raise UnhashableError(f"{cls.__name__}: an argument contains itself, or is nested too deeply.") from None
    if not isinstance(digest, str) or not _VALID_HASH.fullmatch(digest):
        raise HighbeamError(f"{cls.__name__}.hash() must return letters, digits and .-_/ but gave {digest!r}.")
    return f"{cls.__module__.removeprefix('recipe.').replace('.', '/')}/{cls.__name__}.{digest}"


class Job(metaclass=JobSingleton):
    """Subclasses declare outputs in `__init__`, which does not call `super()`, and their steps in `tasks`.

    The manager's names start with `_sis_`, which keeps them clear of a subclass's own.
    """

    __sis_version__: ClassVar[Any] = None
    __sis_hash_exclude__: ClassVar[dict[str, Any]] = {}
    __sis_hash_overwrite__: ClassVar[list[tuple[str, Any, Any]]] = []

    # Defaults that most jobs keep, so that a large graph does not store them for each.
    _sis_aliases: frozenset[str] = frozenset()
    _sis_output_dirs: tuple[Path, ...] = ()
    _sis_rqmt_changes: tuple[tuple[str, Rqmt, bool], ...] = ()
    _sis_environment: tuple[tuple[str, str, bool], ...] = ()
    _sis_vis_name: str | None = None
    _sis_keep_value: int | None = None
    _sis_task_cache: list[Task] | None = None
    _sis_hold_job = False
    _sis_is_finished = False
    _sis_failed = False  # for reports: not every failure leaves an error marker

    def _sis_init(self, job_id: str, args: tuple[Any, ...], kwargs: dict[str, Any], tags: set[str] | None) -> None:
        self._sis_id_cache = job_id
        self._sis_call = args, kwargs
        self._sis_alias_prefixes: set[str] = set()
        self._sis_outputs: dict[str, Any] = {}
        self._sis_inputs: set[AbstractPath] = set()
        self._sis_tags = set(tags or ())
        if gs.AUTO_SET_JOB_INIT_ATTRIBUTES:
            self.set_attrs(self._sis_kwargs)
        type(self).__init__(self, *args, **kwargs)
        self._sis_inputs |= {
            path for path in tools.extract_paths([vars(self), args, kwargs]) if path.creator is not self
        }
        if tags is None:
            self._sis_tags.update(*(path.tags for path in self._sis_inputs))

    # What subclasses override

    def tasks(self) -> Iterator[Task]:
        yield Task("run")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        excluded = cls.__sis_hash_exclude__
        hashed = {name: value for name, value in parsed_args.items() if name not in excluded or excluded[name] != value}
        for name, value, substitute in cls.__sis_hash_overwrite__:
            if name in hashed and hashed[name] == value:
                hashed[name] = substitute
        return tools.sis_hash(hashed if cls.__sis_version__ is None else (hashed, cls.__sis_version__))

    def update(self) -> None:
        """Called once all inputs exist, and again for as long as it adds more with `add_input`."""

    def path_available(self, path: AbstractPath) -> bool:
        """Whether an output may be used already."""
        return self._sis_finished()

    def info(self) -> str | None:
        """A few words on the running job."""
        return None

    def completed_fraction(self) -> float | None:
        """Progress from 0 to 1. An interruption after progress does not count against MAX_SUBMIT_RETRIES."""
        return None

    # What constructors and tasks call

    def output_path(self, filename: str, directory: bool = False, cached: bool = False) -> Path:
        path = self._sis_outputs.setdefault(filename, Path(filename, self, cached))
        if directory:
            self._sis_output_dirs += (path,)
        return path

    def output_var(self, filename: str, pickle: bool = False, backup: Any = None) -> Variable:
        return self._sis_outputs.setdefault(filename, Variable(filename, self, pickle, backup))

    def add_input(self, path: AbstractPath) -> AbstractPath:
        self._sis_inputs.add(path)
        return path

    def set_attrs(self, attrs: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in attrs.items() if name != "self" and not hasattr(self, name)})

    def sh(self, command: str, *args: Any, **kwargs: Any) -> Any:
        return tools.sh(command, *args, **{"sis_replace": vars(self), **kwargs})

    # What configs call

    def job_id(self) -> str:
        return self._sis_id_cache

    @property
    def tags(self) -> set[str]:
        return self._sis_tags

    def add_alias(self, alias: str) -> Self:
        self._sis_aliases |= {alias}
        return self

    def get_aliases(self) -> set[str] | None:
        return set(self._sis_aliases) or None

    def get_one_alias(self) -> str | None:
        return min(self._sis_aliases, default=None)

    def set_vis_name(self, vis_name: str) -> Self:
        self._sis_vis_name = vis_name
        return self

    def get_vis_name(self) -> str | None:
        return self._sis_vis_name

    def set_rqmt(self, task_name: str, rqmt: Rqmt) -> Self:
        self._sis_rqmt_changes += ((task_name, dict(rqmt), True),)
        return self

    def update_rqmt(self, task_name: str, rqmt: Rqmt) -> Self:
        self._sis_rqmt_changes += ((task_name, dict(rqmt), False),)
        return self

    def set_env(self, key: str, value: str, *, verbatim: bool = True) -> None:
        self._sis_environment += ((key, value, verbatim),)

    def keep_value(self, value: int | None = None) -> int | None:
        if value is not None:
            self._sis_keep_value = value
        return self._sis_keep_value

    def set_keep_value(self, value: int) -> Self:
        self.keep_value(value)
        return self

    def hold(self) -> None:
        """Run what this job needs, but not the job."""
        self._sis_hold_job = True

    # What the manager calls, and some recipes too

    @property
    def _sis_kwargs(self) -> dict[str, Any]:
        return _named_arguments(type(self), *self._sis_call)

    def _sis_id(self) -> str:
        return self._sis_id_cache

    def _sis_hash(self) -> bytes:
        return self._sis_id_cache.encode()

    def _sis_path(self, path_type: str | None = None, abspath: bool = False) -> str:
        path = f"{gs.WORK_DIR}/{self._sis_id_cache}" + (f"/{path_type}" if path_type else "")
        return f"{gs.BASE_DIR}/{path}" if abspath and not path.startswith("/") else path

    def _sis_finished(self) -> bool:
        if not self._sis_is_finished:
            self._sis_is_finished = job_finished(self._sis_path(abspath=True))
        return self._sis_is_finished

    def _sis_runnable(self) -> bool:
        """Whether all inputs are available, including those that `update` goes on to add."""
        while all(path.available() for path in self._sis_inputs):
            count = len(self._sis_inputs)
            self.update()
            if len(self._sis_inputs) == count:
                return True
        return False

    def _sis_tasks(self) -> list[Task]:
        if self._sis_task_cache is None:
            tasks = list(self.tasks())
            if not tasks:
                raise HighbeamError(f"{type(self).__name__}.tasks() yields no task.")
            last_changes = {name: (rqmt, replaces) for name, rqmt, replaces in self._sis_rqmt_changes}
            for task in tasks:
                task.set_job(self)
                rqmt, replaces = last_changes.get(task.name(), ({}, False))
                task._rqmt = rqmt if replaces else task._rqmt | rqmt
            self._sis_task_cache = tasks
        return self._sis_task_cache

    def _sis_setup_directory(self) -> None:
        from highbeam_sis.directory import set_up  # which imports this module

        set_up(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sis_task_cache"}

    def __lt__(self, other: "Job") -> bool:
        return self._sis_id_cache < other._sis_id_cache

    def __repr__(self) -> str:
        return f"Job<{self._sis_path()}>"


def job_finished(directory: str) -> bool:
    return os.access(f"{directory}/finished", os.F_OK) or os.access(f"{directory}/finished.tar.gz", os.F_OK)
