"""Transposed convolution, as one matrix product and a sum of its overlapping parts."""

import functools
import operator
from typing import Annotated

from pydantic import BeforeValidator, NonNegativeInt

from highbeam.dims import Dim
from highbeam.layers import initializers
from highbeam.layers.axes import feature_of, find_axis, per_axis, spatial_axes
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.extents import derived_positions, renamed
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.linear import project
from highbeam.layers.options import Activation, Axes, DimOption, Padding, Sizes, listed
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, gather, merge_dims, positions, split_dim
from highbeam.tensor.shifts import shifted


@register_layer("transposed_conv")
class TransposedConv(FiniteLayer):
    """Upsample: each frame adds its product with the filter to the output, `strides` further than the frame before."""

    filter_size: Sizes
    strides: Sizes | None = None
    """By default the filter size."""
    padding: Padding = "same"
    """With `same` the output is `strides` times as long. With `valid` it keeps the filter's overhang."""
    remove_padding: Annotated[tuple[NonNegativeInt, ...], BeforeValidator(listed)] = (0,)
    """Cut this many frames from both ends."""
    activation: Activation | None = None
    with_bias: bool = True
    in_dim: DimOption | None = None
    in_spatial_dims: Axes | None = None
    """The axes to upsample. By default all but the features."""
    out_spatial_dims: tuple[DimOption, ...] | None = None
    forward_weights_init: InitializerOption = initializers.glorot_uniform
    bias_init: InitializerOption = initializers.zeros
    use_time_mask: bool = True
    """Has no effect: padding is always masked."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        features, out = find_axis(x, self.in_dim or feature_of(x)), scope.out_dim()
        dims = spatial_axes(x, self.in_spatial_dims, features, self.filter_size)
        taps = [scope.new_dim(size, f"filter{index}", "spatial") for index, size in enumerate(self.filter_size)]
        rows, unit = scope.new_dim(features.size, "in"), scope.new_dim(1, "unit")
        # RETURNN keeps a filter for one axis as one for two.
        shape = [*taps, *[unit] * (len(taps) == 1), out, rows]
        filters = scope.parameter("W_native_transposed_conv", shape, self.forward_weights_init)
        y = project(x, features, gather(filters, unit, 0) if unit in shape else filters, rows)

        strides = per_axis("strides", self.strides or self.filter_size, dims)
        cuts = per_axis("remove_padding", self.remove_padding, dims)
        names = per_axis("out_spatial_dims", self.out_spatial_dims or [None], dims)
        for dim, tap, stride, cut, name in zip(dims, taps, strides, cuts, names, strict=True):
            y = self._upsampled(scope, y, dim, tap, stride, cut, name)
        if self.with_bias:
            y = y + scope.parameter("bias", [out], self.bias_init)
        return scope.activate(self.activation, y)

    def _upsampled(
        self, scope: Scope, y: Tensor, dim: Dim, tap: Dim, stride: int, cut: int, name: Dim | None
    ) -> Tensor:
        overhang = max(y.size(tap) - stride, 0)
        left, kept = (overhang // 2, 0) if self.padding == "same" else (0, overhang)
        along = derived_positions(scope, y, dim, lambda n: n * stride + (kept - 2 * cut))
        whole, flat = _overlap_add(scope, y, dim, tap, stride)
        return renamed(scope, shifted(whole, flat, along, left + cut), along, name)


def _overlap_add(scope: Scope, y: Tensor, dim: Dim, tap: Dim, stride: int) -> tuple[Tensor, Dim]:
    """Add `y[t, tap]` at the position `t * stride + tap` of a new dim."""
    count = -(-y.size(tap) // stride)
    block, phase = scope.new_dim(count, "block", "spatial"), scope.new_dim(stride, "phase", "spatial")
    frames = scope.new_dim(y.size(dim) + count - 1, "frames", "spatial")
    y = split_dim(shifted(y, tap, positions(block * phase), 0), block * phase, [block, phase])
    parts = [shifted(gather(y, block, index), dim, positions(frames), -index) for index in range(count)]
    return merge_dims(functools.reduce(operator.add, parts), [frames, phase], frames * phase), frames * phase
