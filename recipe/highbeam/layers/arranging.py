"""Layers that join tensors along any axis, and put axes in order."""

import tensorflow as tf
from pydantic import Field

from highbeam.dims import format_dims
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axes, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.matching import pair
from highbeam.layers.options import Axis, Ref, Reference
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, constant, gather, positions, where
from highbeam.tensor.core import common_dims, common_lengths
from highbeam.tensor.shifts import length_of


@register_layer("concat")
class Concat(FiniteLayer):
    """Join the sources along one axis of each. A sequence's parts follow each other with no padding between them.

    `out_dim` names the new axis.
    """

    joins_sources = False

    sources: tuple[tuple[Reference, Axis], ...] = Field(alias="from", min_length=1)  # type: ignore[assignment]
    """Pairs of a layer and its axis."""

    def inputs(self, searching: bool) -> tuple[Ref, ...]:
        return tuple(Ref(name) for name, _ in self.sources)

    def __call__(self, scope: Scope, *sources: Tensor) -> Tensor:
        parts = [(x, find_axis(x, axis)) for x, (_, axis) in zip(sources, self.sources, strict=True)]
        first, *others = (dim for _, dim in parts)
        parts = [(pair(scope, x, sources[0], skip=[first, dim]), dim) for x, dim in parts]
        sources = tuple(x for x, _ in parts)
        if len({frozenset(x.inner_dims) - {dim} for x, dim in parts}) > 1:
            raise HighbeamError(f"Besides {format_dims([first, *others])}, the sources need the same dims.")
        out, shared = self.out_dim or sum(others, first), common_dims([x.without(dim) for x, dim in parts])
        place = min(sources[0].axis(first) + len(shared) - len(sources[0].without(first)), len(shared))
        raws = [broadcast(x, *sources, dims=(*shared[:place], dim, *shared[place:])).raw for x, dim in parts]
        size = sum(x.size(dim) for x, dim in parts)
        padded = scope.new_dim(size, "padded", "spatial") if out.is_dynamic else out
        joined = Tensor(tf.concat(raws, place), (*shared[:place], padded, *shared[place:]), common_lengths(sources))
        if not out.is_dynamic:
            return joined

        lengths = [length_of(x, dim) for x, dim in parts]
        along = positions(out, size, sum(lengths[1:], lengths[0]))
        index, start, end = along, 0, constant(0)
        for (x, dim), length in zip(parts, lengths, strict=True):
            index = where(along >= end, along - end + start, index)
            start, end = start + x.size(dim), end + length
        return gather(joined, padded, index)


@register_layer("transpose")
class Transpose(FiniteLayer):
    """Put the axes in an order. The last axis of fixed size is then the feature axis."""

    perm: tuple[Axis, ...]
    """All axes. The batch may be left out, and stays in front."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dims = [dim for dim in find_axes(x, self.perm, allow_batch=True) if not dim.is_outer]
        if len(dims) != len(x.inner_dims):
            raise HighbeamError(f"'perm' must name all of {format_dims(x.inner_dims)}, but names {format_dims(dims)}.")
        return x.transpose([*x.outer_dims, *dims])
