"""Operators that read and write at positions."""

from collections.abc import Mapping, Sequence

import torch

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, as_value, checked, combine, switch
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.shapes import expanded, unsqueeze
from highbeam.importers.pytorch.sizes import Extent, Size


def within(b: Builder, index: Value, size: Extent) -> Value:
    """`index`, refusing what PyTorch refuses. The layers would read a zero or the nearest entry."""
    inside = combine(b, "logical_and", combine(b, "greater_equal", index, 0), combine(b, "less", index, size))
    return checked(b, index, inside, f"an index is outside the {size} entries that there are.")


def take(b: Builder, x: Value, indices: Mapping[int, Value], wraps: bool = False) -> Value:
    """`x[indices]`, by NumPy's rules for indexing with arrays. With `wraps`, a negative index counts from the end."""
    needed = [place for place, index in indices.items() if x.axes[place] or index.dims]
    x = b.single(x, *(place for place in needed if x.axes[place]))
    (x, *values), named = b.unify(
        [x, *indices.values()], [range(x.rank), *(range(-index.rank, 0) for index in indices.values())]
    )
    kept, rank = x.without(*indices), max(index.rank for index in values)
    for place, index in zip(indices, values, strict=True):
        if place in needed:
            x = _gathered(b, x, place, index, wraps)
    first = min(indices) if max(indices) - min(indices) < len(indices) else 0
    return x.viewed([*kept[:first], *(named[label] for label in range(-rank, 0)), *kept[first:]])


def _gathered(b: Builder, x: Value, place: int, index: Value, wraps: bool = False) -> Value:
    """The axis at `place` then holds the dims that only `index` has."""
    x, size = b.single(x, place), b.extent(x, place)
    if wraps:
        index = switch(b, combine(b, "less", index, 0), combine(b, "add", index, size), index, "int32")
    added = tuple(dim for dim in index.dims if dim not in x.dims)
    return b.add("gather", x, x.having(place, added), axis=x.axes[place][0], position=within(b, index, size))


@converts("index")
def index(b: Builder, x: Value, indices: Sequence[Operand | None]) -> Value:
    given = {place: as_value(b, index) for place, index in enumerate(indices) if index is not None}
    if any(index.dtype == "bool" for index in given.values()):
        raise HighbeamError("a mask as the index")
    return take(b, x, given, wraps=True)


@converts("index_select")
def index_select(b: Builder, x: Value, dim: int, index: Operand) -> Value:
    positions = as_value(b, index)
    return take(b, x, {dim % x.rank: positions.viewed([positions.dims])})


@converts("gather")
def gather(b: Builder, x: Value, dim: int, index: Operand) -> Value:
    positions, dim = as_value(b, index), dim % x.rank
    if not all(b.sizes.same(b.extent(x, i), b.extent(positions, i)) for i in range(x.rank) if i != dim):
        raise HighbeamError("an index that is smaller than the input along other axes")
    (x, positions), _ = b.unify(
        [b.single(x, dim), positions], [range(x.rank), [-1 if i == dim else i for i in range(x.rank)]]
    )
    return _gathered(b, x, dim, positions).viewed(positions.axes)


@converts("index_put")
def index_put(b: Builder, x: Value, indices: Sequence[Operand | None], values: Operand, accumulate: bool) -> Value:
    masks, value = [as_value(b, index) for index in indices if index is not None], as_value(b, values, x.dtype)
    if accumulate or value.dims or len(masks) != 1 or masks[0].dtype != "bool":
        raise HighbeamError("anything but one number written under a mask")
    trailing = x.rank - (len(indices) - 1) - masks[0].rank
    return switch(b, masks[0].viewed(masks[0].axes + ((),) * trailing), value.viewed([]), x, x.dtype)


@converts("slice_scatter")
def slice_scatter(
    b: Builder, x: Value, src: Operand, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    """What `x[start:end:step] = src` becomes once the graph has no operators that work in place."""
    part, dim = as_value(b, src, x.dtype), dim % x.rank
    whole, count = b.extent(x, dim), b.extent(part, dim)
    if b.sizes.same(count, whole):
        return part
    x = b.single(x, dim)
    position = b.positions(x.axes[dim][0])
    first: Operand = start or 0
    if not isinstance(first, int) or first < 0:
        first = switch(b, combine(b, "less", first, 0), combine(b, "add", first, whole), first, "int32")
    offset = combine(b, "sub", position, first)
    source = combine(b, "floordiv", offset, step) if step > 1 else offset
    conditions = [combine(b, "greater_equal", offset, 0), combine(b, "less", source, count)]
    conditions += [combine(b, "equal", combine(b, "mod", offset, step), 0)] if step > 1 else []
    if part.axes[dim]:
        part = take(b, part, {dim: switch(b, combine(b, "logical_and", *conditions), source, 0, "int32")})
    inside = combine(b, "logical_and", *conditions)
    return switch(b, inside.viewed(inside.axes + ((),) * (x.rank - dim - 1)), part, x, x.dtype)


@converts("select_scatter")
def select_scatter(b: Builder, x: Value, src: Operand, dim: int, index: Size) -> Value:
    return slice_scatter(b, x, unsqueeze(b, as_value(b, src), dim % x.rank), dim, index)


@converts("copy", "fill")
def overwrite(b: Builder, x: Value, src: Operand | None = None, value: Operand = 0) -> Value:
    return expanded(b, as_value(b, value if src is None else src, x.dtype), b.step.shapes[0])


@converts("sort", "argsort")
def sort(b: Builder, x: Value) -> list[Value | torch.Tensor] | torch.Tensor:
    """Sorting a batch by length, as packing asks for, leaves a sequence that is alone where it is."""
    if x.dims:
        raise HighbeamError("anything but the lengths of a batch")
    order = torch.zeros([1] * x.rank, dtype=torch.int64)
    return [x, order] if b.step.name == "sort" else order
