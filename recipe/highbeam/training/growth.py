"""Growing networks: telling when the network changes, and carrying weights over."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, product
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from highbeam.errors import HighbeamError, suggest

_MODES = ("ifpossible", "subset", "reset")


class Parameter(NamedTuple):
    values: np.ndarray
    parts: Sequence[Sequence[int]] | None = None  # for each axis, the sizes of its gates or concatenated inputs


def same(first: Any, second: Any) -> bool:
    """Equality for network dicts, which may hold arrays, and functions that are made anew for each epoch."""
    if first is second:
        return True
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, FunctionType) and isinstance(second, FunctionType):
        return first.__code__ == second.__code__ and same(_captured(first), _captured(second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)


def _captured(function: FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__defaults__, function.__kwdefaults__, *(value for value in cells if value is not function)]


def carry_over(old: Mapping[str, Parameter], new: Mapping[str, Parameter], mode: str) -> dict[str, np.ndarray]:
    """Values for those of the `new` parameters that take over all or some of the `old`."""
    if mode not in _MODES:
        raise HighbeamError(f"There is no copy_param_mode {mode!r}. {suggest(mode, _MODES)}")
    carried = {}
    for path in () if mode == "reset" else old.keys() & new.keys():
        if old[path].values.shape == new[path].values.shape:
            carried[path] = old[path].values
        elif mode == "subset" and old[path].values.ndim == new[path].values.ndim:
            carried[path] = _overlay(old[path], new[path])
    return carried


def _overlay(old: Parameter, new: Parameter) -> np.ndarray:
    """The new values, with each old part in the corner of the part that it has become."""
    old_parts, new_parts = (side.parts or [[size] for size in side.values.shape] for side in (old, new))
    values = new.values.copy()
    for block in product(*map(_overlaps, old_parts, new_parts)):
        source, target = zip(*block, strict=True)
        values[target] = old.values[source]
    return values


def _overlaps(old_sizes: Sequence[int], new_sizes: Sequence[int]) -> list[tuple[slice, slice]]:
    starts = zip(accumulate(old_sizes, initial=0), accumulate(new_sizes, initial=0), strict=False)
    sizes = map(min, old_sizes, new_sizes)
    return [(slice(old, old + size), slice(new, new + size)) for (old, new), size in zip(starts, sizes, strict=False)]
