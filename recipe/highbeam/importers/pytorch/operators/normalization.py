"""Layer, group, instance, batch and RMS normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, activation, combine
from highbeam.importers.pytorch.operators.reductions import reduce
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.shapes import reshape


@converts("layer_norm", "native_layer_norm")
def layer_norm(
    b: Builder, x: Value, normalized_shape: Sequence[int], weight: Operand | None, bias: Operand | None, eps: float
) -> Value | list[Value | None]:
    first = x.rank - len(normalized_shape)
    flat = b.single(x.viewed([*x.axes[:first], x.viewed(x.axes[first:]).dims]), -1)
    y = _scaled(b, "layer_norm", flat, -1, weight, bias, epsilon=eps)
    y = y if len(normalized_shape) == 1 else reshape(b, y, [b.extent(x, index) for index in range(x.rank)])
    return [y, None, None] if b.step.name.startswith("native") else y


@converts("group_norm")
def group_norm(
    b: Builder, x: Value, num_groups: int, weight: Operand | None, bias: Operand | None, eps: float
) -> Value:
    x = b.single(x, 1)
    axes = tuple(x.others(0, 1)) if x.axes[0] else None
    return _scaled(b, "group_norm", x, 1, weight, bias, groups=num_groups, axes=axes, epsilon=eps)


@converts("batch_norm", "instance_norm", "_native_batch_norm_legit_no_training")
def batch_norm(
    b: Builder,
    x: Value,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    momentum: float,
    eps: float,
    training: bool = False,
    use_input_stats: bool = False,
) -> Value | list[Value | None]:
    if use_input_stats:
        return group_norm(b, x, b.sizes.measure(b.extent(x, 1)), weight, bias, eps)
    if training:
        raise HighbeamError("the statistics of the batch: export in eval mode, with track_running_stats=True")
    x = b.single(x, 1)
    given = {"mean": running_mean, "variance": running_var, "gamma": weight, "beta": bias}
    y = b.add_weighted(
        "batch_norm",
        x,
        x.axes,
        {f"batch_norm/v2_{name}": _fixed(tensor) for name, tensor in given.items()},
        in_dim=x.axes[1][0],
        epsilon=eps,
        momentum=momentum,
        use_std=False if weight is None else None,
        use_shift=False if bias is None else None,
    )
    return [y, None, None] if b.step.name.startswith("_native") else y


@converts("rms_norm")
def rms_norm(b: Builder, x: Value, normalized_shape: Sequence[int], weight: Operand | None, eps: float | None) -> Value:
    power = reduce(b, "mean", activation(b, "square", x), range(-len(normalized_shape), 0), keepdim=True)
    floor = float(np.finfo(np.float32).eps) if eps is None else eps
    y = combine(b, "mul", x, activation(b, "rsqrt", combine(b, "add", power, floor)))
    return y if weight is None else combine(b, "mul", y, weight)


def _scaled(
    b: Builder, kind: str, x: Value, index: int, weight: Operand | None, bias: Operand | None, **options: Any
) -> Value:
    """A layer that has a `scale` and a `bias` along an axis. Without either, they are frozen at 1 and 0."""
    (dim,) = x.axes[index]
    scale, shift = _fixed(weight), _fixed(bias)
    weights = {
        "scale": torch.ones(dim.size) if scale is None else scale.flatten(),
        "bias": torch.zeros(dim.size) if shift is None else shift.flatten(),
    }
    return b.add_weighted(kind, x, x.axes, weights, scale, in_dim=dim, **options)


def _fixed(weights: Operand | None) -> torch.Tensor | None:
    if not isinstance(weights, torch.Tensor | None):
        raise HighbeamError("a scale, bias or statistics that depend on the input")
    return weights
