"""Layers that make values without reading any."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from highbeam.dims import Dim, batch_dim
from highbeam.errors import HighbeamError
from highbeam.layers import initializers
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.options import DimOption, DType, Number, References, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, constant


@register_layer("constant")
class Constant(FiniteLayer):
    """A number or an array. With `shape` it has exactly those dims, dynamic ones with their lengths."""

    reads_data_by_default = False

    value: Any = 0.0
    shape: tuple[Size | DimOption, ...] | None = None
    shape_deps: References = ()
    """Layers that have the dynamic dims of `shape`, to be built first."""
    dtype: DType | None = None
    """By default bool, int32 or float32, as `value` is."""
    sparse_dim: DimOption | None = None
    with_batch_dim: bool = False

    def __call__(self, scope: Scope) -> Tensor:
        value = np.asarray(self.value)
        if value.dtype.kind not in "biuf":
            raise HighbeamError(f"Option 'value' should be a number or an array of numbers, but is {self.value!r}.")
        shape = value.shape if self.shape is None else [dim for dim in self.shape if dim != batch_dim]
        dims = _dims_of(scope, shape, dense=not self.sparse_dim)
        x = constant(value.astype(self.dtype or _usual_dtype(value)), dims=dims if value.ndim else ())
        x = broadcast(x, *map(scope.positions, dims), dims=dims).as_sparse(self.sparse_dim)
        return _per_sequence(scope, x) if self.with_batch_dim or batch_dim in (self.shape or ()) else x


@register_layer("variable")
class Variable(FiniteLayer):
    """A learned array."""

    reads_data_by_default = False

    shape: tuple[Size | DimOption, ...]
    init: InitializerOption = initializers.zeros
    param_name: str | None = None
    """By default the layer's name."""
    add_batch_axis: bool = False
    add_time_axis: bool = False
    """Put a spatial axis of size 1 in front."""

    def __call__(self, scope: Scope) -> Tensor:
        name = self.param_name or (self.reuse_params or scope.place.path).rpartition("/")[2].rpartition(":")[2]
        x = scope.parameter(name, _dims_of(scope, self.shape), self.init)
        if self.add_time_axis:
            x = broadcast(x, dims=(scope.new_dim(1, "time", "spatial"), *x.dims))
        return _per_sequence(scope, x) if self.add_batch_axis else x


@register_layer("range")
class Range(FiniteLayer):
    """`start`, `start + delta`, ... short of `limit`."""

    reads_data_by_default = False

    limit: Number
    start: Number = 0
    delta: Number = 1
    dtype: DType | None = None
    sparse: bool = False
    """Make the values labels below `limit`."""
    out_spatial_dim: DimOption | None = None

    def __call__(self, scope: Scope) -> Tensor:
        values = np.arange(self.start, self.limit, self.delta) if self.delta else np.empty(0)
        if not values.size:
            raise HighbeamError(f"The range from {self.start} to {self.limit} in steps of {self.delta} is empty.")
        dim = self.out_spatial_dim or scope.new_dim(values.size, "range", "spatial")
        x = constant(values.astype(self.dtype or _usual_dtype(values)), dims=[dim])
        return x.as_sparse(scope.new_dim(int(self.limit), "labels") if self.sparse else None)


def _usual_dtype(value: np.ndarray) -> str:
    return {"b": "bool", "f": "float32"}.get(value.dtype.kind, "int32")


def _dims_of(scope: Scope, shape: Sequence[int | Dim], dense: bool = True) -> list[Dim]:
    def new(index: int, size: int) -> Dim:
        is_feature = dense and index == len(shape) - 1
        return scope.new_dim(size) if is_feature else scope.new_dim(size, f"axis{index}", "spatial")

    return [size if isinstance(size, Dim) else new(index, size) for index, size in enumerate(shape)]


def _per_sequence(scope: Scope, x: Tensor) -> Tensor:
    return broadcast(x, scope.frame.valid, dims=(batch_dim, *x.dims))
