"""Operators that make tensors of a dynamic size, or from one."""

from collections.abc import Sequence

import sympy

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, as_value, combine, filled, switch
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.shapes import expanded
from highbeam.importers.pytorch.sizes import Size

_SPELLINGS = ("{}", "new_{}", "{}_like")


@converts(*(spelling.format(name) for name in ("zeros", "empty", "ones", "full") for spelling in _SPELLINGS))
def full(b: Builder, _: Value | Sequence[Size], fill_value: Operand | None = None) -> Value:
    value = int("ones" in b.step.name) if fill_value is None else fill_value
    if isinstance(value, int | float):
        return filled(b, b.fresh_axes(b.step.shapes[0]), value, b.step.dtype)
    return expanded(b, as_value(b, value, b.step.dtype), b.step.shapes[0])


@converts("scalar_tensor")
def scalar_tensor(b: Builder, x: Operand) -> Value:
    return as_value(b, x, b.step.dtype)


@converts("arange")
def arange(b: Builder, first: Size, end: Size | None = None, step: Size | float = 1) -> Value:
    start, end = (0, first) if end is None else (first, end)
    span = sympy.sympify(end - start)
    if isinstance(step, int | float) and step == int(step) and span.is_integer:
        count = b.sizes.extent(span if step > 0 else -span)
        count = (count + (abs(int(step)) - 1)) // abs(int(step))
    else:
        count = b.sizes.extent(b.step.shapes[0][0])
    x = b.cast(b.positions(b.sizes.fresh(count)), b.step.dtype)
    x = x if step == 1 else combine(b, "mul", x, step)
    return b.cast(x if start == 0 else combine(b, "add", x, start), b.step.dtype)


@converts("triu", "tril")
def triangle(b: Builder, x: Value, diagonal: Size = 0) -> Value:
    x = b.single(x, -2, -1)
    return switch(
        b, diagonals(b, x, "greater_equal" if b.step.name == "triu" else "less_equal", diagonal), x, 0, x.dtype
    )


def diagonals(b: Builder, x: Value, relation: str, diagonal: Size = 0) -> Value:
    """Where, in the last two axes of `x`, the column stands in `relation` to the row plus `diagonal`."""
    rows, columns = (b.positions(dim) for (dim,) in x.axes[-2:])
    rows = rows if diagonal == 0 else combine(b, "add", rows, diagonal)
    return combine(b, relation, columns, rows.viewed([*rows.axes, ()]))


def bind_item(b: Builder, x: Value, symbol: sympy.Expr) -> None:
    """Note what the Python number from `x.item()` stands for. Unless it is a known size, it can size a new dim."""
    if x.dtype == "bool":
        raise HighbeamError("a branch on a tensor's value")
    if x.dtype == "int32" and x.size is not None:
        b.sizes.known[symbol] = x.size
        return
    b.items[symbol] = x.viewed([])
    if x.dtype == "int32":
        dim = b.sizes.known[symbol] = b.sizes.new("count")
        b.origins[dim] = b.add("range_from_length", x, [(dim,)], out_spatial_dim=dim).layer
