"""Layers that cut and extend an axis. Each sequence is cut and extended at its own end."""

import itertools
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt

from highbeam.dims import Dim, format_dims
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axes, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.extents import derived_positions, renamed
from highbeam.layers.matching import match
from highbeam.layers.options import Axes, Axis, DimOption, Integer, Number, Reference, Size, listed, lowered
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, maximum, minimum, where
from highbeam.tensor.shifts import length_of, look_up, shifted


@register_layer("slice")
class Slice(FiniteLayer):
    """`x[slice_start:slice_end:slice_step]` along an axis.

    If both bounds count from the same end of a dynamic axis, the result has a fixed size, and a sequence that is too
    short is refused. `out_dim` names the new axis.
    """

    axis: Axis
    slice_start: Integer | None = None
    slice_end: Integer | None = None
    slice_step: Integer | None = None

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim, step = find_axis(x, self.axis), self.slice_step or 1
        start, along = self._dynamic(scope, x, dim, step) if dim.is_dynamic else self._static(scope, dim, step)
        if start >= 0 and step > 0:
            y = shifted(x, dim, along, start, step)
        else:
            y = look_up(x, dim, along * step + (length_of(x, dim) + start if start < 0 else start))
        return renamed(scope, y, along, self.out_dim)

    def _static(self, scope: Scope, dim: Dim, step: int) -> tuple[int, Tensor]:
        """The first position taken, and the positions of the result."""
        taken = range(dim.size or 0)[self.slice_start : self.slice_end : step]
        if not taken:
            raise HighbeamError(f"The slice takes nothing of {dim}.")
        lost = (dim.size or 0) - abs(taken.stop - taken.start)
        out = scope.new_dim(len(taken), kind=dim.kind) if dim.implicit else (dim - lost).ceil_div(abs(step))
        return taken.start, scope.positions(out)

    def _dynamic(self, scope: Scope, x: Tensor, dim: Dim, step: int) -> tuple[int, Tensor]:
        start, end = self.slice_start or 0, self.slice_end
        to_the_end = end is None or end < 0
        if step < 0 and self.slice_start is None and end is None:
            return -1, derived_positions(scope, x, dim, lambda n: (n - step - 1) // -step)
        if step > 0 and start >= 0 and to_the_end:
            return start, derived_positions(scope, x, dim, lambda n: (n - start + (end or 0) + step - 1) // step)
        taken = range(start, end or 0, step)
        if step < 0 or not taken or (start < 0) != to_the_end:
            raise HighbeamError(
                f"Cannot take [{self.slice_start}:{end}:{step}] of {dim}, whose length varies. "
                "Use 'slice_nd', or reverse the whole axis first."
            )
        needed = -start if start < 0 else taken[-1] + 1
        scope.check(length_of(x, dim) >= needed, f"the slice needs a length of at least {needed} along {dim}.")
        return start, scope.positions(scope.new_dim(len(taken), "slice", "spatial"))


@register_layer("split")
class Split(FiniteLayer):
    """Offer the parts of a fixed axis as `<layer>/0`, `<layer>/1`, ... The layer's own output is its input."""

    axis: Axis | None = None
    """By default the features."""
    num_splits: Size | None = None
    size_splits: tuple[Size, ...] | None = None
    out_dims: tuple[DimOption, ...] | None = None

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, "F" if self.axis is None else self.axis)
        equal = [(dim.size or 0) // self.num_splits] * self.num_splits if self.num_splits else []
        parts = self.out_dims or [
            scope.new_dim(size, str(index), dim.kind) for index, size in enumerate(self.size_splits or equal)
        ]
        ends = list(itertools.accumulate((part.size or 0 for part in parts), initial=0))
        if ends[-1] != dim.size:
            raise HighbeamError(
                f"The parts {format_dims(list(parts))} do not add up to {dim}. "
                "Give 'num_splits', 'size_splits' or 'out_dims' for an axis of fixed size."
            )
        for index, part in enumerate(parts):
            scope.publish(str(index), shifted(x, dim, scope.positions(part), ends[index]))
        return x


Width = NonNegativeInt | DimOption


@register_layer("pad")
class Pad(FiniteLayer):
    """Extend axes on both sides."""

    axes: Axes
    padding: Width | tuple[Width, Width] | tuple[tuple[Width, Width], ...]
    """One width, one (left, right) pair, or a pair for each axis. A width may be a dim of fixed size."""
    mode: Annotated[Literal["constant", "replication", "reflect"], BeforeValidator(lowered)] = "constant"
    value: Number = 0
    out_dims: Annotated[tuple[DimOption, ...], BeforeValidator(listed)] | None = None
    handle_dynamic_dims: bool | None = None
    """Has no effect."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dims = find_axes(x, self.axes)
        widths: Any = self.padding if isinstance(self.padding, tuple) else (self.padding, self.padding)
        pairs = [pair for pair in widths if isinstance(pair, tuple)] or [widths] * len(dims)
        names = self.out_dims or [None] * len(dims)
        if not len(dims) == len(pairs) == len(names):
            raise HighbeamError(f"'padding' and 'out_dims' need one entry for each of {format_dims(dims)}.")
        for dim, (left, right), name in zip(dims, pairs, names, strict=True):
            x = self._padded(scope, x, dim, left, right, name)
        return x

    def _padded(self, scope: Scope, x: Tensor, dim: Dim, left: Width, right: Width, name: Dim | None) -> Tensor:
        before, after = _width(left), _width(right)
        along = derived_positions(
            scope, x, dim, lambda n: n + left + right if isinstance(n, Dim) else n + before + after
        )
        if self.mode == "constant":
            return renamed(scope, shifted(x, dim, along, -before, fill=self.value), along, name)
        last, index = length_of(x, dim) - 1, along - before
        if self.mode == "reflect":
            scope.check(last >= max(before, after), f"reflecting needs more than {max(before, after)} frames.")
            index = last - activate("abs", last - activate("abs", index))
        return renamed(scope, look_up(x, dim, maximum(minimum(index, last), 0)), along, name)


def _width(width: Width) -> int:
    size = width.size if isinstance(width, Dim) else width
    if size is None:
        raise HighbeamError(f"A width of padding needs a fixed size, but {width} varies in length.")
    return size


@register_layer("prefix_in_time")
class PrefixInTime(FiniteLayer):
    """Put `repeat` frames before each sequence. `out_dim` names the new axis."""

    prefix: Number = 0
    repeat: NonNegativeInt = 1
    axis: Axis = "T"

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, self.axis)
        along = derived_positions(scope, x, dim, lambda n: n + self.repeat)
        return renamed(scope, shifted(x, dim, along, -self.repeat, fill=self.prefix), along, self.out_dim)


@register_layer("postfix_in_time")
class PostfixInTime(FiniteLayer):
    """Put `repeat` frames after each sequence. `out_dim` names the new axis."""

    postfix: Number | Reference = 0
    repeat: NonNegativeInt = 1
    axis: Axis = "T"

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, self.axis)
        along = derived_positions(scope, x, dim, lambda n: n + self.repeat)
        y, postfix = match(scope, shifted(x, dim, along, 0), scope.value(self.postfix, x.dtype))
        return renamed(scope, where(along < length_of(x, dim), y, postfix), along, self.out_dim)
