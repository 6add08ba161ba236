"""Layers that look along an axis or back along the enclosing loop, with the same values inside it and moved out."""

from collections.abc import Iterator
from typing import Annotated, Literal

import tensorflow as tf
from pydantic import Field, NonNegativeInt

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.base import FiniteLayer, references_in, register_layer
from highbeam.layers.extents import axis_or_steps, derived_positions, renamed
from highbeam.layers.options import Axis, DimOption, Number, Padding, Ref, Reference, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, constant, where
from highbeam.tensor.shifts import shifted


@register_layer("window")
class Window(FiniteLayer):
    """Each frame with its neighbours: [time, ...] -> [time, window, ...]. Outside the sequence they are 0.

    Along a loop, the window ends at the current step.
    """

    window_size: Size | None = None
    window_dim: DimOption | None = None
    """The new axis, in place of `window_size`."""
    window_left: NonNegativeInt | None = None
    """How many frames come before the current one."""
    window_right: NonNegativeInt | None = None
    """How many come after it. By default half the size, rounded down."""
    axis: Axis = "T"
    padding: Padding = "same"
    """With `valid`, only windows that lie inside the sequence."""
    stride: Size = 1
    out_spatial_dim: DimOption | None = None

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        window = self.window_dim or scope.new_dim(self.window_size, "window", "spatial")
        size = window.size
        if size is None or self.window_size not in (None, size):
            raise HighbeamError("Give one size, with 'window_size' or 'window_dim'.")
        dim = axis_or_steps(scope, x, self.axis)
        if dim is None:
            return self._along_loop(scope, x, window, size)
        left, lost = (self._left(size, size // 2), 0) if self.padding == "same" else (0, size - 1)
        along = derived_positions(scope, x, dim, lambda n: (n + (self.stride - 1 - lost)) // self.stride)
        y = _windows(x, dim, along, window, left, self.stride, place=x.axis(dim) + 1)
        return renamed(scope, y, along, self.out_spatial_dim)

    def _left(self, size: int, usual_right: int) -> int:
        left, right = self.window_left, self.window_right
        if left is None:
            left = size - 1 - (usual_right if right is None else right)
        if not 0 <= left < size or right not in (None, size - 1 - left):
            raise HighbeamError(f"'window_left', 'window_right' and the current frame must add up to {size}.")
        return left

    def _along_loop(self, scope: Scope, x: Tensor, window: Dim, size: int) -> Tensor:
        if self._left(size, 0) != size - 1 or self.padding != "same" or self.stride != 1:
            raise HighbeamError("Along a loop there is one window for each step, and it cannot hold later steps.")
        if not scope.frame.stepping:
            x = broadcast(x, scope.step).outer_first()
            return _windows(x, scope.step.dims[0], scope.step, window, size - 1, 1, place=len(x.outer_dims))
        slot = scope.positions(window)
        before = broadcast(scope.recall("window", constant(0, x.dtype)), slot)
        y = where(slot.equals(size - 1), x, shifted(before, window, slot, 1))
        y = y.transpose([*y.outer_dims, window, *x.inner_dims])
        scope.remember("window", y)
        return y


def _windows(x: Tensor, dim: Dim, along: Tensor, window: Dim, left: int, stride: int, place: int) -> Tensor:
    x = x.masked(0, [dim])
    taps = [shifted(x, dim, along, tap - left, stride) for tap in range(window.size or 0)]
    dims = taps[0].dims
    return taps[0].rearranged(tf.stack([tap.raw for tap in taps], place), (*dims[:place], window, *dims[place:]))


@register_layer("cumsum")
class CumulativeSum(FiniteLayer):
    """The running sum along an axis or the enclosing loop, starting from `initial_output`."""

    axis: Axis = "T"
    reverse: bool = False
    additional_left_summand_per_element: Number = 0
    """Add this to each value first."""
    initial_output: Annotated[Number | Literal["zeros", "ones"] | Reference, Field(union_mode="left_to_right")] = 0
    """What the sum starts from, and `prev:` gives in a loop's first step."""

    def references(self, searching: bool) -> Iterator[Ref]:
        yield from super().references(searching)
        yield from references_in(self.initial_output)

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = axis_or_steps(scope, x, self.axis)
        if dim is None and self.reverse:
            raise HighbeamError("The steps of a loop cannot be read backwards.")
        x = x + self.additional_left_summand_per_element
        start = scope.initial_value(self.initial_output, "", x.inner_dims, x.dtype)
        if dim is None and scope.frame.stepping:
            total = x + scope.recall("sum", start)
            scope.remember("sum", total)
            return total
        if dim is None:
            x, dim = broadcast(x, scope.step), scope.step.dims[0]
        x = x.masked(0, [dim])
        return x.like(tf.cumsum(x.raw, x.axis(dim), reverse=self.reverse)) + start
