"""Attention over an encoder's frames."""

from typing import Literal

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.matching import match, pair
from highbeam.layers.options import Axis, Integer, Reference
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, dot, gather, maximum, minimum, softmax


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
        allowed = allowed_positions(scope, x, dim, self.start, self.window_start, self.window_size)
        return softmax(x * self.energy_factor if self.energy_factor else x, dim, allowed=allowed, log=self.log_space)


def allowed_positions(
    scope: Scope, x: Tensor, dim: Dim, start: str | None, window_start: int | str | None, window_size: int | str | None
) -> Tensor | None:
    def bound(option: int | str) -> Tensor:
        value = match(scope, x, scope.value(option, "int32"), outer_product=True)[1]
        for unit in (known for known in value.inner_dims if known.size == 1 and known not in x.dims):
            value = gather(value, unit, 0)
        return value

    if (window_start is None) != (window_size is None):
        raise HighbeamError("Give both 'window_start' and 'window_size', or neither.")
    allowed = None if start is None else x.positions(dim) >= bound(start)
    if window_start is None or window_size is None:
        return allowed
    length = x.lengths.get(dim) or scope.value(x.size(dim))
    first = maximum(minimum(bound(window_start), length - bound(window_size)), 0)
    inside = (x.positions(dim) >= first) & (x.positions(dim) < first + bound(window_size))
    return inside if allowed is None else inside & allowed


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
