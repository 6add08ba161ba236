"""Operators that work on each value by itself."""

from dataclasses import replace

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import (
    Operand,
    activation,
    as_value,
    combine,
    dtype_of,
    filled,
    switch,
)
from highbeam.importers.pytorch.operators.registry import converts

_SAME_NAMES = "abs ceil cos erf exp floor log log1p log_sigmoid logical_not neg reciprocal relu relu6 rsqrt selu"
_ACTIVATIONS = {name: name for name in f"{_SAME_NAMES} sigmoid sign silu sin sqrt square tanh".split()}
_COMBINATIONS = {
    **{name: name for name in ("mul", "maximum", "minimum", "logical_and", "logical_or")},
    "floor_divide": "floordiv",
    "remainder": "mod",
    "true_divide": "truediv",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_BITWISE = {"and": "logical_and", "or": "logical_or", "xor": "not_equal"}


@converts("alias", "clone", "contiguous", "detach", "detach_", "lift_fresh_copy", "to", "_to_copy", "type_as")
def same_values(b: Builder, x: Value) -> Value:
    return b.cast(x, b.step.dtype)


@converts("dropout")
def dropout(b: Builder, x: Value, p: float) -> Value:
    """Kept although the module was traced for inference, so that fine-tuning drops as PyTorch would."""
    return b.add("dropout", x, x.axes, dropout=p, dropout_noise_shape={"*": None}) if 0 < p < 1 else x


@converts(*_ACTIVATIONS)
def unary(b: Builder, x: Value) -> Value:
    if b.step.name in ("floor", "ceil") and x.dtype == "int32":
        return x
    return activation(b, _ACTIVATIONS[b.step.name], x, b.step.dtype)


@converts("gelu")
def gelu(b: Builder, x: Value, approximate: str) -> Value:
    return activation(b, "gelu" if approximate == "tanh" else "gelu_exact", x)


@converts("round")
def rounded(b: Builder, x: Value, decimals: int = 0) -> Value:
    if decimals:
        raise HighbeamError("decimals")
    return activation(b, "round", x, x.dtype)


@converts("leaky_relu")
def leaky_relu(b: Builder, x: Value, negative_slope: float) -> Value:
    return combine(b, "maximum" if negative_slope <= 1 else "minimum", x, combine(b, "mul", x, negative_slope))


@converts("softplus")
def softplus(b: Builder, x: Value, beta: float, threshold: float) -> Value:
    scaled = scale(b, x, beta)
    smooth = scale(b, activation(b, "softplus", scaled), 1 / beta)
    return switch(b, combine(b, "greater", scaled, threshold), x, smooth, "float32")


@converts("elu")
def elu(b: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if alpha == scale == input_scale == 1:
        return activation(b, "elu", x)
    below = combine(b, "mul", activation(b, "elu", combine(b, "mul", x, input_scale)), alpha)
    return combine(b, "mul", switch(b, combine(b, "greater", x, 0), x, below, "float32"), scale)


@converts(*_COMBINATIONS)
def binary(b: Builder, x: Operand, other: Operand) -> Value:
    is_position = isinstance(x, Value) and b.layers.get(x.layer, {}).get("class") == "range_in_axis"
    if is_position and b.step.name == "ge" and isinstance(other, int) and other <= 0:
        return filled(b, as_value(b, x).axes, True, "bool")  # how transformers spells a mask that allows all
    return combine(b, _COMBINATIONS[b.step.name], x, other)


@converts("add", "sub")
def add(b: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    if isinstance(other, int) and other == 0:
        return as_value(b, x, b.step.dtype)
    return combine(b, b.step.name, x, other if alpha == 1 else scale(b, other, alpha))


@converts("rsub")
def subtract_from(b: Builder, x: Value, other: Operand, alpha: float = 1) -> Value:
    return combine(b, "sub", other, scale(b, x, alpha))


@converts("div")
def divide(b: Builder, x: Value, other: Operand, rounding_mode: str | None = None) -> Value:
    is_positive = x.size is not None and isinstance(other, int) and other > 0
    if rounding_mode == "floor" or (rounding_mode and is_positive):
        return combine(b, "floordiv", x, other)
    if not rounding_mode:
        return combine(b, "truediv", x, other)
    dtype = dtype_of(x, other)
    sizes, signs = ([activation(b, name, each, dtype) for each in (x, other)] for name in ("abs", "sign"))
    return combine(b, "mul", combine(b, "floordiv", *sizes), *signs)


@converts("pow")
def power(b: Builder, x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, int | float) and exponent == 2:
        return activation(b, "square", x, b.step.dtype)
    return combine(b, "pow", x, exponent)


@converts(*(spelling.format(name) for name in _BITWISE for spelling in ("bitwise_{}", "__{}__")))
def bitwise(b: Builder, x: Value, other: Operand) -> Value:
    _require_bools(b)
    return combine(b, _BITWISE[b.step.name.removeprefix("bitwise").strip("_")], x, other)


@converts("bitwise_not")
def invert(b: Builder, x: Value) -> Value:
    _require_bools(b)
    return activation(b, "logical_not", x, "bool")


@converts("clamp", "clip", "clamp_min", "clamp_max")
def clamp(b: Builder, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if x.size is not None and max is None and isinstance(min, int) and min == 0:
        return replace(combine(b, "maximum", x, 0), size=x.size)
    x = x if min is None else combine(b, "maximum", x, min)
    return x if max is None else combine(b, "minimum", x, max)


@converts("hardtanh")
def hardtanh(b: Builder, x: Value, min_val: float, max_val: float) -> Value:
    return clamp(b, x, min_val, max_val)


@converts("where")
def where(b: Builder, condition: Value, x: Operand | None = None, other: Operand | None = None) -> Value:
    if x is None or other is None:
        raise HighbeamError("a condition alone")
    return switch(b, condition, x, other, b.step.dtype)


@converts("masked_fill")
def masked_fill(b: Builder, x: Value, mask: Operand, value: Operand) -> Value:
    return switch(b, mask, value, x, x.dtype)


def scale(b: Builder, x: Operand, factor: float) -> Value:
    return as_value(b, x) if factor == 1 else combine(b, "mul", x, factor)


def _require_bools(b: Builder) -> None:
    if b.step.dtype != "bool":
        raise HighbeamError("integers")
