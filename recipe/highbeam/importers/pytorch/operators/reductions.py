"""Operators that reduce or normalise over axes."""

import math
from collections.abc import Sequence

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value, one_or_all
from highbeam.importers.pytorch.operators.arithmetic import Operand, activation, combine
from highbeam.importers.pytorch.operators.registry import converts

Indices = int | Sequence[int] | None

_MODES = {"amax": "max", "amin": "min"} | {name: name for name in ("sum", "mean", "logsumexp", "any", "all")}


def reduce(b: Builder, mode: str, x: Value, dim: Indices, keepdim: bool) -> Value:
    """Over an axis of size 1, such as the batch, a value stays what it is, and a size a size."""
    indices = [index % max(x.rank, 1) for index in _listed(x, dim)]
    dims = [dim for index, axis in enumerate(x.axes) if index in indices for dim in axis]
    axes = [() if index in indices else axis for index, axis in enumerate(x.axes) if keepdim or index not in indices]
    return b.add("reduce", x, axes, hint=mode, mode=mode, axes=one_or_all(dims)) if dims else x.viewed(axes)


def _listed(x: Value, dim: Indices) -> Sequence[int]:
    return [dim] if isinstance(dim, int) else dim or range(x.rank)


@converts(*_MODES)
def reduction(b: Builder, x: Value, dim: Indices = None, keepdim: bool = False) -> Value:
    return reduce(b, _MODES[b.step.name], b.cast(x, b.step.dtype), dim, keepdim)


@converts("argmax", "argmin")
def position_of_extreme(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    flat = b.single(x.viewed([x.dims]) if dim is None else x, dim or 0)
    mode = f"arg{b.step.name.removeprefix('arg')}"
    axes = reduce(b, "max", x if dim is None else flat, dim, keepdim).axes
    source = b.cast(flat, "int32") if flat.dtype == "bool" else flat
    return b.add("reduce", source, axes, "int32", hint=mode, mode=mode, axes=flat.axes[dim or 0][0])


@converts("max", "min")
def extreme(
    b: Builder, x: Value, dim: int | None = None, keepdim: bool = False, other: Operand | None = None
) -> Value | list[Value]:
    if other is not None:
        return combine(b, f"{b.step.name}imum", x, other)
    values = reduce(b, b.step.name, x, dim, keepdim)
    return values if dim is None else [values, position_of_extreme(b, x, dim, keepdim)]


@converts("var", "std")
def variance(
    b: Builder,
    x: Value,
    dim: Indices = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float | None = None,
) -> Value:
    centered = combine(b, "sub", x, reduce(b, "mean", x, dim, keepdim=True))
    result = reduce(b, "mean", activation(b, "square", centered), dim, keepdim)
    if correction := int(unbiased) if correction is None else correction:
        count = b.sizes.product(each for index in _listed(x, dim) for each in x.axes[index])
        result = combine(b, "mul", result, combine(b, "truediv", count, combine(b, "sub", count, correction)))
    return activation(b, "sqrt", result) if b.step.name == "std" else result


@converts("linalg_vector_norm")
def vector_norm(b: Builder, x: Value, ord: float, dim: Indices, keepdim: bool) -> Value:
    if ord == 2:
        return activation(b, "sqrt", reduce(b, "sum", activation(b, "square", x), dim, keepdim))
    if ord not in (1, math.inf):
        raise HighbeamError(f"ord={ord}")
    return reduce(b, "sum" if ord == 1 else "max", activation(b, "abs", x), dim, keepdim)


@converts("cumsum")
def cumsum(b: Builder, x: Value, dim: int) -> Value:
    x = b.cast(x, b.step.dtype)
    if not x.axes[dim]:
        return x
    x = b.single(x, dim)
    return b.add("cumsum", x, x.axes, axis=x.axes[dim][0])


@converts("softmax", "_softmax", "log_softmax", "_log_softmax")
def softmax(b: Builder, x: Value, dim: int) -> Value:
    x, is_log = b.single(b.cast(x, "float32"), dim), "log" in b.step.name
    name = "log_softmax" if is_log else "softmax"
    if [each for each in x.dims if each.size] == list(x.axes[dim]):
        return activation(b, name, x)
    return b.add("softmax_over_spatial", x, x.axes, hint=name, axis=x.axes[dim][0], log_space=is_log or None)
