"""RETURNN's ways to name axes, such as `T`, `static:0` and `stag:enc`. Batch, beam and loop dims count as one: `B`."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from highbeam.dims import Dim, batch_dim, format_dims
from highbeam.errors import HighbeamError, suggest
from highbeam.layers.options import Axes
from highbeam.tensor import Tensor

Value = TypeVar("Value")

_GROUPS: dict[str, Callable[[Tensor], list[Dim]]] = {
    "spatial": lambda x: [dim for dim in x.inner_dims if dim != x.feature_dim],
    "spatial_except_time": lambda x: [dim for dim in x.inner_dims if dim not in (x.feature_dim, x.time_dim)],
    "dynamic": lambda x: [dim for dim in x.inner_dims if dim.is_dynamic],
    "static": lambda x: [dim for dim in x.inner_dims if not dim.is_dynamic],
    "except_batch": lambda x: list(x.inner_dims),
    "except_time": lambda x: [dim for dim in x.inner_dims if dim != x.time_dim],
    "except_feature": lambda x: [dim for dim in x.inner_dims if dim != x.feature_dim],
    "t?": lambda x: [x.time_dim] if x.time_dim else [],
    "*": lambda x: [batch_dim, *x.inner_dims],
}
_SINGLE: dict[str, Callable[[Tensor], Dim | None]] = {
    "b": lambda x: batch_dim,
    "t": lambda x: x.time_dim,
    "f": lambda x: x.feature_dim or (None if x.sparse_dim else next(reversed(_GROUPS["except_time"](x)), None)),
}
_SHORT = {"s": "spatial", "d": "dynamic", "dyn": "dynamic", "batch": "b", "time": "t", "feature": "f"}


def find_axes(x: Tensor, axes: Axes | None, *, allow_batch: bool = False) -> list[Dim]:
    """The dims of `x` that `axes` describes, in the order given."""
    described = () if axes is None else axes if isinstance(axes, tuple | list) else (axes,)
    dims = list(dict.fromkeys(dim for axis in described for dim in _find(x, axis)))
    if batch_dim in dims and not allow_batch:
        raise HighbeamError(f"Axis {axes!r} includes the batch, but a sequence's result may not depend on the others.")
    return dims


def find_axis(x: Tensor, axis: Axes | None, *, allow_batch: bool = False) -> Dim:
    dims = find_axes(x, axis, allow_batch=allow_batch)
    if len(dims) != 1:
        found = f"matches {format_dims(dims)}" if dims else "matches nothing"
        raise HighbeamError(f"Expected one axis, but {axis!r} {found} in {format_dims(x.dims)}.")
    return dims[0]


def spatial_axes(x: Tensor, axes: Axes | None, features: Dim, window: Sequence[int]) -> list[Dim]:
    """The dims over which a window slides: by default all but the features."""
    dims = find_axes(x, axes) or [dim for dim in x.inner_dims if dim != features]
    if len(dims) != len(window):
        raise HighbeamError(f"The window {window} has {len(window)} axes, but the input {format_dims(dims)}.")
    return dims


def per_axis(option: str, values: Sequence[Value], dims: list[Dim]) -> list[Value]:
    if len(values) not in (1, len(dims)):
        raise HighbeamError(f"Option {option!r} needs one value, or one for each of {format_dims(dims)}.")
    return list(values) * (len(dims) // len(values))


def feature_of(x: Tensor) -> Dim:
    if x.feature_dim is None:
        raise HighbeamError(f"Expected dense values with a feature dim, but found {x}.")
    return x.feature_dim


def _find(x: Tensor, axis: str | int | Dim) -> list[Dim]:
    if isinstance(axis, Dim):
        if axis not in (batch_dim, *x.dims):
            raise _not_found(x, f"dim {axis}", suggest(axis, map(str, x.inner_dims)))
        return [axis]
    if isinstance(axis, int):
        return [_nth(x, [batch_dim] * bool(x.outer_dims) + list(x.inner_dims), axis, axis)]

    head, colon, tail = axis.lower().partition(":")
    head = _SHORT.get(head, head)
    if head in _GROUPS and re.fullmatch(r"-?\d+|", tail):
        return [_nth(x, _GROUPS[head](x), int(tail), axis)] if tail else _GROUPS[head](x)
    if head in ("stag", "tag"):
        return _named(x, tail, axis, unique=True)
    if head == "stag-single" and (match := re.fullmatch(r"(-?\d+):(.*)", tail)):
        return [_nth(x, _named(x, match[2], axis, unique=False), int(match[1]), axis)]
    if head == "dim" and tail.isdigit():
        return [_only(x, [dim for dim in x.inner_dims if dim.size == int(tail)], axis)]
    if match := re.fullmatch(r"t([+-]\d+)", head):
        return [_nth(x, list(x.inner_dims), x.inner_dims.index(_find(x, "T")[0]) + int(match[1]), axis)]
    if not colon and re.fullmatch(r"[btf]+", head):
        return [_only(x, [dim] if (dim := _SINGLE[letter](x)) else [], axis) for letter in head]
    valid = ["B", "T", "F", *_GROUPS, *(f"stag:{dim.name}" for dim in x.inner_dims)]
    raise _not_found(x, f"axis {axis!r}", suggest(axis, valid))


def _named(x: Tensor, name: str, axis: str, unique: bool) -> list[Dim]:
    dims = [dim for dim in x.inner_dims if name in dim.name.lower()]
    if not dims:
        raise _not_found(x, f"axis {axis!r}", suggest(axis, [f"stag:{dim.name}" for dim in x.inner_dims]))
    if not unique:
        return dims
    exact = [dim for dim in dims if dim.name.lower() == name]
    spatial = [dim for dim in dims if dim != x.feature_dim]
    return [_only(x, exact or spatial or dims, axis)]


def _nth(x: Tensor, dims: list[Dim], index: int, axis: str | int) -> Dim:
    if not -len(dims) <= index < len(dims):
        raise _not_found(x, f"axis {axis!r}", f"It counts among {format_dims(dims)}.")
    return dims[index]


def _only(x: Tensor, dims: list[Dim], axis: str) -> Dim:
    if not dims:
        raise _not_found(x, f"axis {axis!r}", "")
    if len(dims) > 1:
        raise HighbeamError(f"Axis {axis!r} is ambiguous: it matches {format_dims(dims)}.")
    return dims[0]


def _not_found(x: Tensor, what: str, hint: str) -> HighbeamError:
    return HighbeamError(f"There is no {what} in {format_dims(x.dims)}. {hint}".rstrip())
