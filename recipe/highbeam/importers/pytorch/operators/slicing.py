"""Operators that cut and extend an axis."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, activation, as_value, checked, combine, number
from highbeam.importers.pytorch.operators.indexing import take
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.sizes import Extent, Size

_NO_END = 2**62  # PyTorch spells an open end as the largest int64
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "replication"}


@converts("select")
def select(b: Builder, x: Value, dim: int, index: Size) -> Value:
    if not x.axes[dim]:
        return x.viewed(x.without(dim))
    if not isinstance(index, int):
        return take(b, x, {dim % x.rank: as_value(b, index)}, wraps=True)
    x = b.single(x, dim)
    return b.add("gather", x, x.without(dim), axis=x.axes[dim][0], position=index)


@converts("slice")
def cut(b: Builder, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1) -> Value:
    start, whole = start or 0, b.extent(x, dim)
    if end is not None and (end >= _NO_END if isinstance(end, int) else _is_same(b, end, whole)):
        end = None
    if start == 0 and end is None and step == 1:
        return x
    x = b.single(x, dim)
    if isinstance(start, int) and isinstance(end, int | None) and (count := _count(whole, start, end, step)):
        out = b.sizes.fresh(count, x.others(dim))
        bounds: dict[str, Any] = {
            "slice_start": start or None,
            "slice_end": end,
            "slice_step": None if step == 1 else step,
        }
        return b.add("slice", x, x.having(dim, (out,)), axis=x.axes[dim][0], **bounds, out_dim=out)

    size = _size_between(b, whole, start, end)
    y = _window(b, x, dim, _position(b, start, whole), size)
    if end is not None and not _is_negative(end) and not b.sizes.fits(end, whole):
        fits = combine(b, "less_equal", end, whole)
        y = checked(b, y, fits, f"the sequence is too long for the {whole} positions that it is cut from.")
    return cut(b, y, dim, step=step)


def _count(whole: Extent, start: int, end: int | None, step: int) -> Extent | None:
    """The size of a slice with fixed bounds, if the `slice` layer can take it."""
    if isinstance(whole, int):
        if count := len(range(whole)[start:end:step]):
            return count
        raise HighbeamError("an empty tensor")
    to_the_end = end is None or end < 0
    if start >= 0 and to_the_end:
        return (whole - start + (end or 0)).ceil_div(step)
    return len(range(start, end or 0, step)) if (start < 0) == to_the_end else None


def _is_same(b: Builder, size: Size, whole: Extent) -> bool:
    return not _is_negative(size) and b.sizes.same(size, whole)


def _is_negative(size: Size) -> bool:
    """Whether a bound counts from the end, which for a formula is decided on long inputs."""
    if isinstance(size, sympy.Expr):
        return bool(size.subs(dict.fromkeys(size.free_symbols, 100_003)) < 0)
    return isinstance(size, int) and size < 0


def _position(b: Builder, bound: Size, whole: Extent) -> Operand:
    return combine(b, "add", bound, whole) if _is_negative(bound) else bound


def _size_between(b: Builder, whole: Extent, start: Size, end: Size | None) -> Extent:
    length = b.sizes.symbol(whole)
    first, last = (bound + length * int(_is_negative(bound)) for bound in (start, length if end is None else end))
    return b.sizes.extent(sympy.expand(last - first))


def _window(b: Builder, x: Value, index: int, start: Operand, size: Size) -> Value:
    """`size` values from `start` on, with zeros outside the sequence."""
    out = b.sizes.fresh(size, x.dims)
    first = start or None if isinstance(start, int) else as_value(b, start)
    options: dict[str, Any] = {"start": first, "size": out, "extra_deps": b.sources_of(out) or None}
    return b.add("slice_nd", x, x.having(index, (out,)), axis=x.axes[index][0], **options)


@converts("narrow")
def narrow(b: Builder, x: Value, dim: int, start: Size, length: Size) -> Value:
    return cut(b, x, dim, start, None if start + length == 0 else start + length)


@converts("split", "split_with_sizes", "chunk")
def split(b: Builder, x: Value, dim: int = 0) -> list[Value]:
    ends = itertools.accumulate((shape[dim] for shape in b.step.shapes), initial=0)
    return [cut(b, x, dim, start, end) for start, end in itertools.pairwise(ends)]


@converts("unbind")
def unbind(b: Builder, x: Value, dim: int = 0) -> list[Value]:
    return [select(b, x, dim, index) for index in range(len(b.step.shapes))]


@converts("glu")
def glu(b: Builder, x: Value, dim: int) -> Value:
    half = b.step.shapes[0][dim]
    return combine(b, "mul", cut(b, x, dim, 0, half), activation(b, "sigmoid", cut(b, x, dim, half)))


@converts("flip")
def flip(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    for dim in (dim for index in dims for dim in x.axes[index]):
        x = b.add("slice", x, x.axes, hint="flip", axis=dim, slice_step=-1)
    return x


@converts("pad", "constant_pad_nd")
def pad(b: Builder, x: Value, pad: Sequence[Size], mode: str = "constant", value: float | None = None) -> Value:
    if mode not in _PAD_MODES:
        raise HighbeamError(f"mode={mode!r}")
    for index, (left, right) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        x = padded(b, x, -1 - index, left, right, mode, value or 0)
    return x


def padded(
    b: Builder, x: Value, index: int, left: Size, right: Size, mode: str = "constant", value: float = 0
) -> Value:
    whole = b.extent(x, index)
    if not isinstance(left, int) or not isinstance(right, int):
        size = b.sizes.symbol(whole) + left + right
        if left == 0 and b.sizes.same(size, whole):
            return x
        if mode != "constant" or value:
            raise HighbeamError("padding of a varying width with anything but zeros")
        return _window(b, b.single(x, index), index, -left, size)
    x = cut(b, x, index, max(-left, 0), right if right < 0 else None)
    widths = max(left, 0), max(right, 0)
    if not any(widths):
        return x
    x = b.single(x, index)
    out = b.sizes.fresh(b.extent(x, index) + sum(widths), x.others(index))
    how = {"value": number(value, x.dtype) or None} if mode == "constant" else {"mode": _PAD_MODES[mode]}
    return b.add("pad", x, x.having(index, (out,)), axes=x.axes[index][0], padding=widths, **how, out_dims=out)
