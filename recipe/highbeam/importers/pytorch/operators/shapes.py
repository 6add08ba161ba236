"""Operators that rearrange, repeat and join axes."""

import math
from collections.abc import Sequence
from typing import Any

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, as_value, checked, combine
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.sizes import Size


@converts("permute")
def permute(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    return x.viewed(x.axes[index] for index in dims)


@converts("transpose", "swapaxes", "t", "mT")
def transpose(b: Builder, x: Value, dim0: int = -2, dim1: int = -1, axis0: int = -2, axis1: int = -1) -> Value:
    if x.rank < 2:
        return x
    first, second = (axis0, axis1) if b.step.name == "swapaxes" else (dim0, dim1)
    axes = list(x.axes)
    axes[first], axes[second] = axes[second], axes[first]
    return x.viewed(axes)


@converts("unsqueeze")
def unsqueeze(b: Builder, x: Value, dim: int) -> Value:
    place = dim % (x.rank + 1)
    return x.viewed((*x.axes[:place], (), *x.axes[place:]))


@converts("view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "squeeze")
def view(b: Builder, x: Value) -> Value:
    return reshape(b, x, b.step.shapes[0])


def reshape(b: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """Deal the dims out to the new axes, from the right. Only a dim that straddles two of them needs a layer."""
    x = b.without_units(x)
    first = next((index for index, size in enumerate(shape) if size != 1), 0)
    x = x.viewed([x.dims])
    for index in reversed(range(first + 1, len(shape))):
        x = _with_axis_split_off(b, x, shape[index]) or _looked_up(b, x, shape[first:index], shape[index])
    return x.viewed([()] * first + list(x.axes) if shape else [])


def _with_axis_split_off(b: Builder, x: Value, size: Size) -> Value | None:
    """`x` with its first axis divided in two, of which the second has this size, if padding stays at the end."""
    missing, is_fixed = b.sizes.measure(size), isinstance(b.sizes.extent(size), int)
    x = x.viewed(x.having(0, x.axes[0], ()))
    while missing > 1:
        (*rest, last), gathered = x.axes[0], x.axes[1]
        have = b.sizes.measure(last)
        if missing % have == 0 and not (last.is_dynamic and is_fixed):
            x, missing = x.viewed([tuple(rest), (last, *gathered), *x.axes[2:]]), missing // have
            is_fixed = is_fixed or last.is_dynamic
        elif is_fixed and (last.is_dynamic or have % missing == 0):
            x = _split(b, x, last, missing)
        elif is_fixed and rest:
            x = b.single(x.viewed([tuple(rest[:-1]), (rest[-1], last), *x.axes[1:]]), 1)
            x = x.viewed([x.axes[0] + x.axes[1], *x.axes[2:]])
        else:
            return None
    return x


def _looked_up(b: Builder, x: Value, before: Sequence[Size], size: Size) -> Value:
    """Divide the first axis into rows of a varying size, as the shift of relative positions does."""
    x = b.single(x, 0)
    rows = b.sizes.fresh(math.prod(map(b.sizes.extent, before)), x.dims)
    columns = b.sizes.fresh(size, (*x.dims, rows))
    starts = combine(b, "mul", b.positions(rows).viewed([(rows,), ()]), b.sizes.extent(size))
    index = combine(b, "add", starts, b.positions(columns))
    return b.add("gather", x, x.having(0, (rows,), (columns,)), axis=x.axes[0][0], position=index)


def _split(b: Builder, x: Value, dim: Dim, size: int) -> Value:
    minor = b.sizes.fresh(size, x.dims)
    major = b.sizes.fresh(dim.size // size if dim.size else dim.ceil_div(size), (*x.dims, minor))
    if dim.is_dynamic and not b.sizes.same(major * size, dim):
        divides = combine(b, "equal", combine(b, "mod", dim, size), 0)
        x = checked(b, x, divides, f"the length along {dim} must be a multiple of {size}.")
    return b.add("split_dims", x, x.having(0, (*x.axes[0][:-1], major, minor)), axis=dim, dims=(major, minor))


@converts("expand", "expand_as", "broadcast_to")
def expand(b: Builder, x: Value) -> Value:
    return expanded(b, x, b.step.shapes[0])


def expanded(b: Builder, x: Value, shape: Sequence[Size]) -> Value:
    x = x.viewed(((),) * (len(shape) - x.rank) + x.axes)
    for index, size in enumerate(shape):
        if not x.axes[index] and size != 1:
            x = b.repeated(x, index, b.sizes.fresh(size, x.dims))
    return x


@converts("repeat")
def repeat(b: Builder, x: Value, repeats: Sequence[Size]) -> Value:
    x = x.viewed(((),) * (len(repeats) - x.rank) + x.axes)
    for index, count in enumerate(repeats):
        if count != 1:
            x = b.repeated(x, index, b.sizes.fresh(count, x.dims))
            x = x.viewed(x.having(index, x.axes[index][-1:] + x.axes[index][:-1]))
    return x


@converts("repeat_interleave")
def repeat_interleave(b: Builder, x: Value, repeats: Operand | None = None, dim: int | None = None) -> Value:
    if not isinstance(repeats, int):
        raise HighbeamError("counts that are not one fixed number")
    x = x.viewed([x.dims]) if dim is None else x
    return b.repeated(x, dim or 0, b.sizes.fresh(repeats, x.dims))


@converts("cat", "concat", "concatenate")
def cat(b: Builder, tensors: Sequence[Operand], dim: int = 0) -> Value:
    return joined(b, [as_value(b, x, b.step.dtype) for x in tensors if 0 not in getattr(x, "shape", ())], dim)


@converts("stack")
def stack(b: Builder, tensors: Sequence[Operand], dim: int = 0) -> Value:
    return joined(b, [unsqueeze(b, as_value(b, x, b.step.dtype), dim) for x in tensors], dim)


def joined(b: Builder, parts: Sequence[Value], index: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    # Each part's joined axis is set aside while the others are matched, and must then differ from all of those.
    index %= parts[0].rank
    labels = [[(axis, number * (axis == index)) for axis in range(x.rank)] for number, x in enumerate(parts)]
    alike = len({x.axes[index] for x in parts}) == 1
    parts, _ = b.unify(parts, [labels[0]] * len(parts) if alike else labels)
    parts = [b.single(x, index) for x in parts]
    out = b.sizes.fresh(sum(b.extent(x, index) for x in parts), parts[0].others(index))
    options: dict[str, Any] = {"from": [(x, x.axes[index][0]) for x in parts], "out_dim": out}
    return b.add("concat", None, parts[0].having(index, (out,)), parts[0].dtype, **options)
