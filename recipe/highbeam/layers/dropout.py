"""Dropout, as every layer applies it to its input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from highbeam.dims import Dim, batch_dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axes
from highbeam.layers.flattening import flattened_dims
from highbeam.layers.options import Axes
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor


def dropout(scope: Scope, x: Tensor, rate: float, dims: Sequence[Dim], name: str = "dropout") -> Tensor:
    """Zero a share `rate` of `x` and scale up the rest, with a mask that varies along `dims`."""
    # Flattened frames stand for the batch, so a mask that varies along that varies along them too.
    frames = flattened_dims(x) if batch_dim in dims else []
    as_axes = {dim: replace(dim, kind="spatial") for dim in frames}
    noise = scope.uniform(name, x.rename(as_axes), [*dims, *as_axes.values()])
    keep = noise.rename({axis: dim for dim, axis in as_axes.items()}) >= rate
    return x * (keep.cast(x.dtype) / (1 - rate))


def input_dropout(scope: Scope, x: Tensor, name: str = "dropout") -> Tensor:
    layer = scope.place.layer
    if not layer.dropout or not (scope.training or layer.dropout_on_forward):
        return x
    if not x.dtype.is_floating:
        raise HighbeamError(f"Dropout needs float values, but the input is {x}. Drop its embedding instead.")
    return dropout(scope, x, layer.dropout, _noise_dims(x, layer.dropout_noise_shape or {}), name)


def _noise_dims(x: Tensor, noise_shape: Mapping[Axes, int | None]) -> list[Dim]:
    dims = (batch_dim, *x.inner_dims)
    varies = {dim: noise_shape.get("*", 1) != 1 or dim == x.feature_dim for dim in dims}
    for axes, size in noise_shape.items():
        if axes != "*":
            varies |= dict.fromkeys(find_axes(x, axes, allow_batch=True), size != 1)
    return [dim for dim in dims if varies[dim]]
