"""A job's arguments as a flat table of texts, which is stored with the job so that `sis why` can compare them."""

from collections.abc import Iterator
from typing import Any

from highbeam_sis.core.hash import SCALARS, UnhashableError, get_object_state, short_hash
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath

_MOST_ITEMS = 1000


def describe_arguments(job: Job) -> dict[str, dict[str, str]]:
    """For example {"network": {"['encoder']['n_out']": "128", ...}, "seed": {"": "1"}}."""
    return {name: dict(_leaves(value, "", ())) for name, value in job._sis_kwargs.items()}


def _leaves(value: Any, place: str, outer: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    if value is None or type(value) in SCALARS or isinstance(value, (bytes, Job)):
        yield place, repr(value)
    elif isinstance(value, AbstractPath):
        creator, path = value.hash_overwrite or (value.creator, value.path)
        yield place, f"output of {creator.job_id()} {path}" if isinstance(creator, Job) else f"file {path}"
    elif id(value) not in outer:
        try:
            yield from _parts(value, place, (*outer, id(value)))
        except UnhashableError:  # in an argument that the job's hash leaves out
            yield place, type(value).__qualname__


def _parts(value: Any, place: str, outer: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    is_container = isinstance(value, (dict, list, tuple))
    if isinstance(value, (set, frozenset)) or (is_container and len(value) > _MOST_ITEMS):
        yield place, f"{type(value).__qualname__} of {len(value)} with hash {short_hash(value)}"
    elif is_container:
        yield place, type(value).__qualname__
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{place}[{key!r}]", outer)
    elif isinstance(state := get_object_state(value), dict):
        yield place, type(value).__qualname__
        for name, item in state.items():
            yield from _leaves(item, f"{place}.{name}", outer)
    else:
        yield from _leaves(state, place, outer)
