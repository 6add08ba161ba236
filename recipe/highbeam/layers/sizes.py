"""Layers between dims and values. A length remembers its dim, so a range up to it has that dim again."""

from dataclasses import replace

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.extents import axis_or_steps, positions_up_to, renamed
from highbeam.layers.options import Axis, DimOption, DType, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast
from highbeam.tensor.shifts import length_of


@register_layer("length")
class Length(FiniteLayer):
    """Each sequence's length along an axis. Through `cast` and a `reduce` by `max`, it still stands for that dim."""

    drops_input = False

    axis: Axis = "T"
    """An axis of the source, `sparse_dim`, or any dim that an earlier layer has."""
    add_time_axis: bool = False
    """Add a spatial axis of size 1."""
    dtype: DType = "int32"
    sparse: bool = False
    """Has no effect."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        along = _positions(scope, x, self.axis)
        (dim,) = along.dims
        length = length_of(along, dim).cast(self.dtype)
        if self.add_time_axis:
            length = broadcast(length, dims=(*length.dims, scope.new_dim(1, "time", "spatial")))
        return replace(length, size_of=dim)


@register_layer("range_in_axis")
class RangeInAxis(FiniteLayer):
    """0, 1, 2, ... along an axis, or along the steps of the enclosing loop."""

    drops_input = False

    axis: Axis
    dtype: DType = "int32"
    sparse: bool = False
    """Make the values labels of the axis, which must have a fixed size."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        if isinstance(self.axis, str) and self.axis != "sparse_dim" and axis_or_steps(scope, x, self.axis) is None:
            return scope.step.cast(self.dtype)
        return _as_values(_positions(scope, x, self.axis), self.dtype, self.sparse)


@register_layer("range_from_length")
class RangeFromLength(FiniteLayer):
    """0, 1, 2, ... short of each sequence's value. If that stands for a dim, the result has this dim."""

    dtype: DType = "int32"
    sparse: bool = False
    """Make the values labels of the new axis, which must have a fixed size."""
    out_spatial_dim: DimOption | None = None
    max_length: Size | None = None
    """The limit on a length that stands for no dim. By default the padded size of the longest axis so far."""

    def __call__(self, scope: Scope, length: Tensor) -> Tensor:
        if length.size_of:
            along = scope.positions(length.size_of)
        else:
            most = self.max_length or max((x.size(dim) for dim, x in scope.frame.axes.items()), default=1)
            along = positions_up_to(scope, length, most, "range", "Raise the option 'max_length'.")
        return renamed(scope, _as_values(along, self.dtype, self.sparse), along, self.out_spatial_dim)


def _positions(scope: Scope, x: Tensor, axis: Axis) -> Tensor:
    if axis == "sparse_dim" and x.sparse_dim:
        return scope.positions(x.sparse_dim)
    if isinstance(axis, Dim) and axis not in x.dims and not axis.is_outer:
        return scope.positions(axis)
    return x.positions(find_axis(x, axis))


def _as_values(along: Tensor, dtype: str, sparse: bool) -> Tensor:
    (dim,) = along.dims
    if sparse and dim.is_dynamic:
        raise HighbeamError(f"Sparse values need a fixed number of labels, but {dim} varies in length.")
    return along.cast(dtype).as_sparse(dim if sparse else None)
