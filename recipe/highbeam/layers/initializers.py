"""Initial parameter values, from RETURNN's descriptions. A description is parsed, never evaluated."""

import ast
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from highbeam.errors import HighbeamError, suggest

Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

# The standard deviation of a unit normal distribution that is cut at two.
_TRUNCATED_STDDEV = 0.8796256610342398


def _choose(name: str, valid: list[str]) -> str:
    if name not in valid:
        raise HighbeamError(f"Initializers know no {name!r}. {suggest(name, valid)}")
    return name


def constant(value: Any = 0.0) -> Initializer:
    return lambda rng, shape: np.broadcast_to(np.asarray(value), shape)


def normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    return lambda rng, shape: mean + stddev * rng.standard_normal(shape, np.float32)


def uniform(minval: float = 0.0, maxval: float = 1.0) -> Initializer:
    return lambda rng, shape: minval + (maxval - minval) * rng.random(shape, np.float32)


def truncated_normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        values = rng.standard_normal(shape, np.float32)
        while (outside := np.abs(values) > 2).any():
            values[outside] = rng.standard_normal(outside.sum(), np.float32)
        return mean + stddev * values

    return draw


def variance_scaling(scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> Initializer:
    _choose(mode.lower(), ["fan_in", "fan_out", "fan_avg"])
    _choose(distribution, ["uniform", "normal", "truncated_normal", "untruncated_normal"])

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[mode.lower()]
        stddev = math.sqrt(scale / (fan * math.prod(window)))
        if distribution == "uniform":
            return uniform(-math.sqrt(3) * stddev, math.sqrt(3) * stddev)(rng, shape)
        if distribution == "untruncated_normal":
            return normal(0.0, stddev)(rng, shape)
        return truncated_normal(0.0, stddev / _TRUNCATED_STDDEV)(rng, shape)

    return draw


def orthogonal(gain: float = 1.0) -> Initializer:
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        left, _, right = np.linalg.svd(rng.standard_normal((math.prod(shape[:-1]), shape[-1])), full_matrices=False)
        return gain * (left @ right).reshape(shape)

    return draw


zeros, ones = constant(0.0), constant(1.0)
glorot_uniform = variance_scaling(1.0, "fan_avg", "uniform")

BY_NAME: dict[str, Callable[..., Initializer]] = {
    "zeros": lambda: zeros,
    "ones": lambda: ones,
    "constant": constant,
    "random_normal": normal,
    "random_uniform": uniform,
    "truncated_normal": truncated_normal,
    "variance_scaling": variance_scaling,
    "orthogonal": orthogonal,
    "xavier": lambda: glorot_uniform,
    "glorot_uniform": lambda: glorot_uniform,
    "glorot_normal": lambda: variance_scaling(1.0, "fan_avg"),
    "he_uniform": lambda: variance_scaling(2.0, "fan_in", "uniform"),
    "he_normal": lambda: variance_scaling(2.0, "fan_in"),
    "lecun_normal": lambda: variance_scaling(1.0, "fan_in"),
}


def parse_initializer(description: Any) -> Initializer:
    """A number, an array, a name, a call such as `random_normal(stddev=0.1)`, or a dict with `class` and arguments."""
    if isinstance(description, str):
        name, arguments, options = _parse_call(description)
    elif isinstance(description, dict):
        options = dict(description)
        name, arguments = str(options.pop("class", "")), []
    elif np.asarray(description).dtype.kind in "biuf":
        return constant(description)
    else:
        raise HighbeamError(f"Expected a number, a name or a dict as initializer, but found {description!r}.")

    by_letters = {known.replace("_", ""): known for known in BY_NAME}
    name = by_letters.get(name.lower().replace("_", "").removesuffix("initializer"), name)
    try:
        return BY_NAME[_choose(name, list(BY_NAME))](*arguments, **options)
    except TypeError as error:
        raise HighbeamError(f"Initializer {description!r}: {error}.") from None


InitializerOption = Annotated[Any, AfterValidator(parse_initializer)]


def _parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call):
            return text, [], {}
        options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
        return ast.unparse(call.func), [ast.literal_eval(argument) for argument in call.args], options
    except (SyntaxError, ValueError):
        raise HighbeamError(f"Initializer {text!r} is not a name or a call with plain values.") from None
