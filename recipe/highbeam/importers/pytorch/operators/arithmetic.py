"""Numbers, constant tensors and sizes as layers, and the arithmetic from which operators are put together."""

import contextlib
import functools
import itertools
import operator
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
import torch

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Axis, Builder, Value, dtype_name
from highbeam.importers.pytorch.sizes import Extent

Operand = Any
"""A `Value`, a PyTorch tensor that is known before any input, a `Size` or a plain number."""

RELATIONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_DTYPES = ("bool", "int32", "float32")
_INTEGERS = np.iinfo(np.int32)
_EXACT_IN_FLOAT32 = 2**24
_ON_BOOLS = {"add": "logical_or", "maximum": "logical_or", "mul": "logical_and", "minimum": "logical_and"}
_ON_SIZES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "floordiv": operator.floordiv}
_SYMBOLIC = {
    "Add": "add",
    "Mul": "mul",
    "Max": "maximum",
    "Min": "minimum",
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "floordiv"),
    **dict.fromkeys(["Mod", "PythonMod"], "mod"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "truediv"),
    **dict.fromkeys(["Pow", "FloatPow", "PowByNatural"], "pow"),
}
_SYMBOLIC_UNARY = {"OpaqueUnaryFn_sqrt": "sqrt", "OpaqueUnaryFn_log": "log", "FloorToInt": "floor", "CeilToInt": "ceil"}


def as_value(b: Builder, x: Operand, dtype: str | None = None) -> Value:
    dtype = dtype or dtype_of(x)
    if isinstance(x, torch.Tensor):
        x = _from_tensor(b, x, dtype)
    elif isinstance(x, Dim):
        x = b.length(x)
    elif isinstance(x, sympy.Expr):
        x = _from_formula(b, x)
    elif not isinstance(x, Value):
        x = filled(b, (), x, dtype)
    return b.cast(x, dtype)


def dtype_of(*operands: Operand) -> str:
    """The dtype in which the operands are combined."""

    def own(x: Operand) -> str:
        if isinstance(x, Value | torch.Tensor):
            return x.dtype if isinstance(x, Value) else dtype_name(x.dtype)
        if isinstance(x, sympy.Expr):
            return "int32" if x.is_integer else "float32"
        return {bool: "bool", float: "float32"}.get(type(x), "int32")

    return max(map(own, operands), key=_DTYPES.index)


def number(value: float, dtype: str) -> float:
    if dtype == "int32":
        return int(min(max(value, _INTEGERS.min), _INTEGERS.max))
    return bool(value) if dtype == "bool" else float(value)


def filled(b: Builder, axes: tuple[Axis, ...], value: float, dtype: str) -> Value:
    dims, value = tuple(dim for axis in axes for dim in axis), number(value, dtype)
    sources = [source for dim in dims for source in b.sources_of(dim)]
    result = b.add("constant", None, axes, dtype, value=value, shape=dims or None, shape_deps=sources or None)
    return replace(result, size=int(value)) if dtype == "int32" else result


def combine(b: Builder, kind: str, first: Operand, *others: Operand) -> Value:
    """A `combine` or `compare` layer on operands of any sort. Arithmetic on a size gives a size."""
    dtype = "bool" if kind.startswith("logical") else "float32" if kind == "truediv" else dtype_of(first, *others)
    if dtype == "bool" and kind in RELATIONS:
        dtype = "int32"
    kind = _ON_BOOLS.get(kind, kind) if dtype == "bool" else kind
    given = [as_value(b, x, dtype) for x in (first, *others)]
    values, axes = b.broadcast(given)
    layer, result = ("compare", "bool") if kind in RELATIONS else ("combine", dtype)
    combined = b.add(layer, values, axes, result, hint=kind, kind=kind, **_broadcasting(values))
    return replace(combined, size=_size_after(kind, given) if dtype == "int32" else None)


def activation(b: Builder, name: str, x: Operand, dtype: str = "float32") -> Value:
    x = as_value(b, x, dtype)
    return b.add("activation", x, x.axes, hint=name, activation=name)


def switch(b: Builder, condition: Operand, if_true: Operand, if_false: Operand, dtype: str) -> Value:
    operands = [as_value(b, condition, "bool"), as_value(b, if_true, dtype), as_value(b, if_false, dtype)]
    values, axes = b.broadcast(operands)
    options: dict[str, Any] = dict(zip(("condition", "true_from", "false_from"), values, strict=True))
    return b.add("switch", None, axes, dtype, **options, **_broadcasting(values))


def uniform(b: Builder, x: Value) -> float | None:
    """The number that `x` holds everywhere, if it is a constant."""
    layer = b.layers.get(x.layer, {})
    while layer.get("class") in ("expand_dims", "reinterpret_data"):
        layer = b.layers.get(layer["from"], {})
    return layer["value"] if layer.get("class") == "constant" else None


def checked(b: Builder, x: Value, condition: Value, message: str) -> Value:
    """`x`, refusing the sequences on which PyTorch would fail or do something else."""
    return replace(b.add("check", x, x.axes, condition=condition, message=message), size=x.size)


def _broadcasting(values: list[Value]) -> dict[str, Any]:
    pairs = itertools.combinations((set(x.dims) for x in values), 2)
    return {} if all(a <= b or b <= a for a, b in pairs) else {"allow_broadcast_all_sources": True}


def _size_after(kind: str, values: list[Value]) -> Extent | None:
    sizes = [x.size for x in values]
    if kind in _ON_SIZES and None not in sizes:
        with contextlib.suppress(HighbeamError, TypeError, ZeroDivisionError):  # not every result is a dim
            return functools.reduce(_ON_SIZES[kind], sizes)
    return None


def _from_tensor(b: Builder, tensor: torch.Tensor, dtype: str) -> Value:
    axes = b.fresh_axes(tensor.shape)
    shape = tuple(dim for axis in axes for dim in axis)
    if not tensor.requires_grad and bool((tensor == tensor.flatten()[0]).all()):
        return filled(b, axes, tensor.flatten()[0].item(), dtype)
    if not tensor.is_floating_point() and tensor.long().abs().max() > _EXACT_IN_FLOAT32:
        raise HighbeamError(f"constant integers above {_EXACT_IN_FLOAT32}")
    name = b.parameter_names.get(tensor)
    return b.add_weighted(
        "variable", None, axes, {"W": tensor.squeeze()}, tensor, hint="values", name=name, shape=shape, param_name="W"
    )


def _from_formula(b: Builder, formula: sympy.Expr) -> Value:
    if formula in b.items:
        return b.items[formula]
    if formula.is_number:
        return as_value(b, int(formula) if formula.is_Integer else float(formula))
    if formula.is_integer and not formula.free_symbols & b.items.keys() and formula.is_nonnegative:
        with contextlib.suppress(HighbeamError):
            return as_value(b, b.sizes.extent(formula))
    name, operands = type(formula).__name__, [_from_formula(b, operand) for operand in formula.args]
    if name in _SYMBOLIC:
        return combine(b, _SYMBOLIC[name], *(b.cast(x, dtype_of(formula)) if name == "Pow" else x for x in operands))
    if name in _SYMBOLIC_UNARY:
        return b.cast(activation(b, _SYMBOLIC_UNARY[name], operands[0]), dtype_of(formula))
    if name in ("ToFloat", "TruncToInt"):
        return b.cast(operands[0], dtype_of(formula))
    return as_value(b, b.sizes.extent(formula))
