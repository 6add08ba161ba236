"""Attention over an encoder's frames."""

from typing import Literal

from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.indexing import bound_for, window_bounds
from highbeam.layers.matching import pair
from highbeam.layers.options import Axis, Integer, Reference
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, dot, gather, maximum, minimum, softmax
from highbeam.tensor.shifts import length_of


@register_layer("softmax_over_spatial")
class SoftmaxOverSpatial(FiniteLayer):
    """Softmax over time, or another axis. Padding gets weight 0."""

    axis: Axis = "T"
    energy_factor: float | None = None
    start: Reference | None = None
    """The first position allowed."""
    window_start: Integer | Reference | None = None
    """The start of a window of allowed positions, which is shifted to lie inside the sequence."""
    window_size: Integer | Reference | None = None
    log_space: bool = False
    use_time_mask: Literal[True] | None = None

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, self.axis)
        position = x.positions(dim)
        allowed = None if self.start is None else position >= bound_for(scope, x, self.start)
        if window := window_bounds(scope, x, self.window_start, self.window_size):
            start, size = window
            first = maximum(minimum(start, length_of(x, dim) - size), 0)
            inside = (position >= first) & (position < first + size)
            allowed = inside if allowed is None else inside & allowed
        return softmax(x * self.energy_factor if self.energy_factor else x, dim, allowed=allowed, log=self.log_space)


@register_layer("generic_attention")
class GenericAttention(FiniteLayer):
    """The sum of `base` over its time axis, weighted by `weights`. Other axes, such as heads, are matched."""

    reads_data_by_default = False

    weights: Reference
    base: Reference
    auto_squeeze: bool = True
    """Drop axes of size 1 that only the weights have."""

    def __call__(self, scope: Scope) -> Tensor:
        base, weights = scope[self.base], scope[self.weights]
        time = find_axis(base, "T")
        weights = pair(scope, weights, base, skip=[base.feature_dim])
        if time not in weights.dims:
            raise HighbeamError(f"The weights lack the dim {time}, which is the time axis of 'base'.")
        if base.feature_dim and base.feature_dim in weights.dims:
            weights = weights.rename({base.feature_dim: scope.new_dim(base.feature_dim.size, "heads")})
        for dim in weights.inner_dims:
            if self.auto_squeeze and dim.size == 1 and dim not in base.dims:
                weights = gather(weights, dim, 0)
        return dot(weights, base, time)
