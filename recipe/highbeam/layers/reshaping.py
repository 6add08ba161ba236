"""Layers that split, merge, add and rename dims."""

import math
from dataclasses import replace

from highbeam.dims import Dim, Kind, format_dims, implicit_dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axes, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Axes, Axis, DimOption, Integer, Number, Reference, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, constant, gather, maximum, merge_dims, positions, resize, split_dim
from highbeam.tensor.shifts import length_of, shifted


@register_layer("split_dims")
class SplitDims(FiniteLayer):
    """Read one axis as several, the last varying fastest. A dynamic axis is padded to a multiple first."""

    axis: Axis
    dims: tuple[Integer | DimOption, ...]
    """Sizes or dims. One size may be -1, for what remains."""
    pad_to_multiples: bool | None = None
    pad_value: Number = 0

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, self.axis)
        sizes = [part.size or -1 if isinstance(part, Dim) else part for part in self.dims]
        if sizes.count(-1) > 1 or (dim.is_dynamic and -1 not in sizes):
            raise HighbeamError(f"Splitting {dim} into {self.dims} needs exactly one part of open size.")
        fixed = math.prod(size for size in sizes if size != -1)
        rest = dim.ceil_div(fixed) if dim.is_dynamic or self.pad_to_multiples else dim // fixed

        parts = [
            part if isinstance(part, Dim) else rest if part == -1 else scope.new_dim(part, f"part{index}", dim.kind)
            for index, part in enumerate(self.dims)
        ]
        if not dim.is_dynamic:
            if self.pad_to_multiples and (missing := -x.size(dim) % fixed):
                x, dim = shifted(x, dim, positions(dim + missing), 0, fill=self.pad_value), dim + missing
            return split_dim(x, dim, parts)
        if fixed > 1:
            x = resize(x.masked(self.pad_value, [dim]), dim, x.size(dim) + -x.size(dim) % fixed, self.pad_value)
        return split_dim(x, dim, parts, {parts[sizes.index(-1)]: (x.lengths[dim] + (fixed - 1)) // fixed})


@register_layer("merge_dims")
class MergeDims(FiniteLayer):
    """Read several axes as one, the last varying fastest."""

    axes: Axes
    keep_order: bool = True
    """Merge in the order of `axes`. If false, in the order that the input has."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dims = find_axes(x, self.axes)
        if not self.keep_order:
            dims.sort(key=x.axis)
        if not dims:
            raise HighbeamError(f"The axes {self.axes!r} match nothing in {format_dims(x.dims)}.")
        if len(dims) == 1:
            return x
        size = None if any(dim.is_dynamic for dim in dims) else math.prod(map(x.size, dims))
        at = x.feature_dim if x.feature_dim in dims and size else None
        wide = [dim for dim in dims if dim.size != 1] or dims[:1]
        if size and any(dim.implicit for dim in wide):
            out = scope.new_dim(size, kind="feature" if at else "spatial")
        else:
            out = math.prod(wide[1:], start=wide[0])
        out = self.out_dim or out
        if size:
            return merge_dims(x, dims, out, at=at)

        lengths = [maximum(x.lengths[dim], 0) if dim.is_dynamic else x.size(dim) for dim in dims]
        total = math.prod(lengths)
        assert isinstance(total, Tensor)
        if not any(dim.is_dynamic for dim in wide[1:]):
            return merge_dims(x, dims, out, total)
        # Padding would lie in the middle of the merged axis, so each position looks up where its value is.
        padded = scope.new_dim(math.prod(map(x.size, dims)), "padded", "spatial")
        remaining, index, stride = positions(out, padded.size, total), constant(0), 1
        for dim, length in zip(reversed(dims), reversed(lengths), strict=True):
            length = maximum(length, 1) if isinstance(length, Tensor) else length
            remaining, index, stride = remaining // length, remaining % length * stride + index, stride * x.size(dim)
        return gather(merge_dims(x, dims, padded), padded, index)


@register_layer("expand_dims")
class ExpandDims(FiniteLayer):
    """Add an axis, repeating the values along it."""

    axis: Integer | str
    """`F` adds a feature axis at the end, `spatial` or `T` one before the features. A number counts from the batch."""
    dim: Size | DimOption = 1

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        inner = list(x.inner_dims)
        axis = self.axis.lower() if isinstance(self.axis, str) else self.axis
        if axis in ("f", "feature"):
            if x.sparse_dim:
                raise HighbeamError("Sparse values have no feature axis. Use 'reinterpret_data' with set_sparse=False.")
            place = len(inner)
        elif axis in ("spatial", "time", "t"):
            place = inner.index(x.feature_dim) if x.feature_dim else len(inner)
        elif isinstance(axis, int) and 0 < abs(axis) <= len(inner) + 1:
            place = axis - 1 if axis > 0 else len(inner) + 1 + axis
        else:
            raise HighbeamError(
                f"Option 'axis' should be 'F', 'spatial', 'T' or a place after the batch, not {axis!r}."
            )
        is_feature = place == len(inner) and axis not in ("spatial", "time", "t") and not x.sparse_dim
        kind: Kind = "feature" if is_feature else "spatial"
        new = self.dim if isinstance(self.dim, Dim) else scope.new_dim(self.dim, kind, kind)
        if new in x.dims:
            raise HighbeamError(f"The input has the dim {new} already.")
        return broadcast(x, scope.positions(new), dims=(*x.outer_dims, *inner[:place], new, *inner[place:]))


@register_layer("squeeze")
class Squeeze(FiniteLayer):
    """Remove axes of size 1. A dynamic one must have the length 1 in each sequence."""

    axis: Axes
    """The axes, or `auto` for all whose fixed size is 1."""
    enforce_batch_dim_axis: int | None = None
    """Has no effect."""
    allow_no_op: bool = False
    """Has no effect."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        for dim in [dim for dim in x.inner_dims if dim.size == 1] if self.axis == "auto" else find_axes(x, self.axis):
            if dim.is_dynamic:
                scope.check(length_of(x, dim).equals(1), f"only a length of 1 can be squeezed, along {dim}.")
            elif dim.size != 1:
                raise HighbeamError(f"Only an axis of size 1 can be squeezed, not {dim}.")
            x = replace(gather(x, dim, 0), size_of=x.size_of)
        return x


@register_layer("swap_axes")
class SwapAxes(FiniteLayer):
    """Exchange two axes. The last axis of fixed size is then the feature axis."""

    axis1: Axis
    axis2: Axis

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        a, b = find_axis(x, self.axis1), find_axis(x, self.axis2)
        return x.transpose([{a: b, b: a}.get(dim, dim) for dim in x.dims])


@register_layer("reinterpret_data")
class ReinterpretData(FiniteLayer):
    """The same values, with other dims or another sparse dim."""

    set_dim_tags: dict[Axis, DimOption] | tuple[tuple[Axis, DimOption], ...] = ()
    """A new dim for each axis. If that dim is in use already, its lengths must agree."""
    size_base: Reference | None = None
    """Take this layer's dynamic dims, with their lengths."""
    set_axes: dict[str, Axis | None] | None = None
    """Which axis is to be `T`, and which `F`."""
    set_sparse: bool | None = None
    set_sparse_dim: Size | DimOption | None = None
    increase_sparse_dim: int = 0
    enforce_batch_major: bool = False
    enforce_time_major: bool = False

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        if self.enforce_time_major:
            x = x.transpose([find_axis(x, "T"), *x.without(x.time_dim)])
        if self.set_axes:
            x = self._with_roles(x, self.set_axes)
        if self.size_base:
            x = _with_sizes_of(scope, x, scope[self.size_base])
        for dim, new in [(find_axis(x, axis), new) for axis, new in dict(self.set_dim_tags).items()]:
            x = scope.retag(x, dim, new)
        return x.as_sparse(self._sparse_dim(scope, x))

    def _with_roles(self, x: Tensor, roles: dict[str, Axis | None]) -> Tensor:
        """Roles follow from the order and kind of dims, so this reorders."""
        shift = self.enforce_time_major
        chosen = {
            role[0].upper(): find_axis(x, 1 if shift and axis == 0 else axis, allow_batch=True)
            for role, axis in roles.items()
            if axis is not None
        }
        time, feature = chosen.get("T"), chosen.get("F")
        middle = [dim for dim in x.inner_dims if dim not in (time, feature)]
        x = x.transpose([*x.outer_dims, *filter(None, [time]), *middle, *filter(None, [feature])])
        if time and time.kind == "feature":
            return x.rename({time: implicit_dim(time.name, time.size, "spatial")})
        return x

    def _sparse_dim(self, scope: Scope, x: Tensor) -> Dim | None:
        if self.set_sparse is False:
            return None
        dim = self.set_sparse_dim or x.sparse_dim
        if dim is None and (self.set_sparse or self.increase_sparse_dim):
            raise HighbeamError("The number of labels is unknown. Give the option 'set_sparse_dim'.")
        if dim is not None and not x.dtype.is_integer:
            raise HighbeamError(f"Only integers can be sparse, but the input is {x}.")
        if isinstance(dim, int):
            dim = x.sparse_dim if x.sparse_dim and x.sparse_dim.size == dim else scope.new_dim(dim)
        return dim and dim + self.increase_sparse_dim


def _with_sizes_of(scope: Scope, x: Tensor, base: Tensor) -> Tensor:
    ours, theirs = (find_axes(y, "dynamic") for y in (x, base))
    if len(ours) != len(theirs):
        raise HighbeamError(
            f"'size_base' has the dynamic dims {format_dims(theirs)}, but the input {format_dims(ours)}."
        )
    for dim, new in zip(ours, theirs, strict=True):
        resized = resize(x.masked(0, [dim]), dim, base.size(new)).rename({dim: new})
        x = replace(resized, lengths={**resized.lengths, new: base.lengths[new]}, zero_padded=frozenset())
    return x
