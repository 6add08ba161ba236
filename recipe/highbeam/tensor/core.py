"""The named tensor, and element-wise operations on it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from highbeam.dims import Dim, format_dims
from highbeam.errors import HighbeamError
from highbeam.tensor.tracing import call, current_graph

Number = bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Values with one named dim per axis. Shapes are static: a dynamic dim is padded, and has `lengths`."""

    raw: tf.Tensor
    dims: tuple[Dim, ...]
    lengths: Mapping[Dim, Tensor] = field(default_factory=dict)
    """For each dynamic dim, int32 lengths over outer dims. One below zero, as arithmetic may give, means empty."""
    sparse_dim: Dim | None = None
    """Set if the values are indices into this dim."""
    zero_padded: frozenset[Dim] = frozenset()
    """Dims whose padding is known to hold zeros, which saves masking them again."""
    activation: tuple[str, Tensor] | None = None
    """The function that made these values and its argument, from which losses take exact log probabilities."""
    size_of: Dim | None = None
    """Set if the values are this dim's lengths, or their maximum."""
    product: Callable[[str, tf.Tensor], tf.Tensor] | None = None
    """Takes over `dot` with this tensor, given the einsum equation and the other operand. Set by `scan`."""

    def __post_init__(self) -> None:
        if len(set(self.dims)) < len(self.dims):
            raise HighbeamError(f"{format_dims(self.dims)} holds one dim twice. Give one of the axes another dim.")
        shape = self.raw.shape
        if shape.rank != len(self.dims) or any(
            size is None or dim.size not in (None, size) for dim, size in zip(self.dims, shape, strict=True)
        ):
            raise HighbeamError(f"Values of shape {shape} do not fit the dims {format_dims(self.dims)}.")
        object.__setattr__(self, "lengths", {dim: self.lengths[dim] for dim in self.dims if dim.is_dynamic})

    def __repr__(self) -> str:
        sparse = f" -> {self.sparse_dim}" if self.sparse_dim else ""
        return f"{format_dims(self.dims)} {self.dtype.name}{sparse}"

    @property
    def dtype(self) -> tf.DType:
        return self.raw.dtype

    @property
    def outer_dims(self) -> tuple[Dim, ...]:
        """Batch, beam and loop dims, in that order."""
        return tuple(sorted((dim for dim in self.dims if dim.is_outer), key=lambda dim: dim.kind))

    @property
    def inner_dims(self) -> tuple[Dim, ...]:
        """The dims of one case: all that a layer sees."""
        return tuple(dim for dim in self.dims if not dim.is_outer)

    @property
    def feature_dim(self) -> Dim | None:
        """The last dim of fixed size. Sparse values have none."""
        static = [dim for dim in self.inner_dims if not dim.is_dynamic]
        return static[-1] if static and not self.sparse_dim else None

    @property
    def time_dim(self) -> Dim | None:
        """The first dynamic dim, or else the first spatial dim that is not the feature dim."""
        candidates = [dim for dim in self.inner_dims if dim.kind == "spatial" and dim != self.feature_dim]
        return min(candidates, key=lambda dim: not dim.is_dynamic, default=None)

    def axis(self, dim: Dim) -> int:
        if dim not in self.dims:
            raise HighbeamError(f"Expected the dim {dim}, but found only {format_dims(self.dims)}.")
        return self.dims.index(dim)

    def size(self, dim: Dim) -> int:
        """The padded size."""
        return self.raw.shape[self.axis(dim)]

    def positions(self, dim: Dim) -> Tensor:
        """0, 1, 2, ... along `dim`. Such a tensor also stands for the dim together with its size and lengths."""
        return positions(dim, self.size(dim), self.lengths.get(dim))

    def without(self, *dims: Dim | None) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in dims)

    def like(self, raw: tf.Tensor, dims: Sequence[Dim] | None = None) -> Tensor:
        """Other dense values with this tensor's lengths, and by default its dims."""
        return Tensor(raw, self.dims if dims is None else tuple(dims), self.lengths)

    def rearranged(self, raw: tf.Tensor, dims: Sequence[Dim], lengths: Mapping[Dim, Tensor] | None = None) -> Tensor:
        """This tensor's values in another arrangement. `lengths` are those of new dims."""
        return Tensor(raw, tuple(dims), {**self.lengths, **(lengths or {})}, self.sparse_dim)

    def as_sparse(self, sparse_dim: Dim | None) -> Tensor:
        return replace(self, sparse_dim=sparse_dim)

    def cast(self, dtype: tf.DType | str) -> Tensor:
        if self.dtype == dtype:
            return self
        raw = tf.cast(self.raw, dtype)
        sparse_dim = self.sparse_dim if raw.dtype.is_integer else None
        return Tensor(raw, self.dims, self.lengths, sparse_dim, self.zero_padded, size_of=self.size_of)

    def transpose(self, dims: Sequence[Dim]) -> Tensor:
        if tuple(dims) == self.dims:
            return self
        raw = call(tf.transpose, self.raw, [self.axis(dim) for dim in dims])
        return replace(self, raw=raw, dims=tuple(dims), product=None)

    def outer_first(self) -> Tensor:
        return self.transpose(self.outer_dims + self.inner_dims)

    def rename(self, names: Mapping[Dim, Dim]) -> Tensor:
        """Give dims new identities, with the same sizes and lengths."""
        if all(names.get(dim, dim) == dim for dim in self.dims):
            return self
        return replace(
            self,
            dims=tuple(names.get(dim, dim) for dim in self.dims),
            lengths={names.get(dim, dim): lengths.rename(names) for dim, lengths in self.lengths.items()},
            zero_padded=frozenset(names.get(dim, dim) for dim in self.zero_padded),
            activation=self.activation and (self.activation[0], self.activation[1].rename(names)),
        )

    def aligned(self, dims: Sequence[Dim]) -> tf.Tensor:
        """The raw values with one axis for each of `dims`, of size 1 where this tensor lacks the dim."""
        if not set(self.dims) <= set(dims):
            raise HighbeamError(f"Expected dims among {format_dims(list(dims))}, but found {format_dims(self.dims)}.")
        raw = self.transpose([dim for dim in dims if dim in self.dims]).raw
        if len(dims) == len(self.dims):
            return raw
        return call(tf.reshape, raw, [self.size(dim) if dim in self.dims else 1 for dim in dims])

    def mask(self, dims: Iterable[Dim] | None = None) -> Tensor:
        """True where the given dims, by default all, are not padding."""
        masks = [self._mask(dim) for dim in self._dynamic(dims)]
        return functools.reduce(operator.and_, masks) if masks else constant(True)

    def masked(self, value: Number = 0, dims: Iterable[Dim] | None = None) -> Tensor:
        """Set the padding of the given dims, by default all, to `value`."""
        known = self.zero_padded if value == 0 else frozenset()
        pending = [dim for dim in self._dynamic(dims) if dim not in known]
        if not pending:
            return self
        # Select rather than multiply: padding may hold inf, and 0 * inf is NaN.
        result = where(self.mask(pending), self, value)
        result = result.transpose((*result.without(*self.dims), *self.dims))
        return replace(result, zero_padded=known | frozenset(pending)) if value == 0 else result

    def _mask(self, dim: Dim) -> Tensor:
        """Kept with the lengths, since making it anew for each layer takes a fifth of the time to trace."""
        lengths = self.lengths[dim]
        made, key = vars(lengths).setdefault("_masks", {}), (current_graph(), dim, self.size(dim))
        if key not in made:
            made[key] = self.positions(dim) < lengths
        return made[key]

    def _dynamic(self, dims: Iterable[Dim] | None) -> list[Dim]:
        return [dim for dim in (self.dims if dims is None else dims) if dim in self.lengths]

    def __add__(self, other: Operand) -> Tensor:
        return elementwise(tf.add, self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return elementwise(tf.subtract, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise(tf.subtract, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return elementwise(tf.multiply, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise(tf.truediv, self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return elementwise(tf.math.floordiv, self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return elementwise(tf.math.floormod, self, other)

    def __neg__(self) -> Tensor:
        return self.like(-self.raw)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise(tf.less, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise(tf.less_equal, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise(tf.greater, self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise(tf.greater_equal, self, other)

    def __and__(self, other: Operand) -> Tensor:
        return elementwise(tf.logical_and, self, other)

    def __or__(self, other: Operand) -> Tensor:
        return elementwise(tf.logical_or, self, other)

    def __invert__(self) -> Tensor:
        return self.like(tf.logical_not(self.raw))

    def equals(self, other: Operand) -> Tensor:
        return elementwise(tf.equal, self, other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Tensor | Number


def constant(value: Any, dtype: tf.DType | str | None = None, dims: Sequence[Dim] = ()) -> Tensor:
    return Tensor(tf.constant(value, dtype), tuple(dims))


def positions(dim: Dim, size: int | None = None, lengths: Tensor | None = None) -> Tensor:
    """0, 1, 2, ... along `dim`. A dynamic dim needs its padded size and its lengths."""
    raw = call(tf.range, dim.size if size is None else size)
    return Tensor(raw, (dim,), {} if lengths is None else {dim: lengths})


def common_dims(shapes: Sequence[tuple[Dim, ...]]) -> tuple[Dim, ...]:
    """All dims of the shapes, in the order of the one with the most, so that the largest tensor is not transposed."""
    dims = list(max(shapes, key=lambda shape: (sum(not dim.is_outer for dim in shape), len(shape))))
    for shape in shapes:
        for index, dim in enumerate(shape):
            if dim not in dims:
                dims.insert(_place(dim, shape[index + 1 :], dims), dim)
    return tuple(dims)


def _place(dim: Dim, followers: Sequence[Dim], dims: list[Dim]) -> int:
    if dim.is_outer:
        return max((index + 1 for index, known in enumerate(dims) if known.is_outer), default=0)
    before = [dims.index(follower) for follower in followers if follower in dims and not follower.is_outer]
    if dim.is_dynamic:
        before += [index for index, known in enumerate(dims) if not known.is_dynamic and not known.is_outer]
    return min(before, default=len(dims))


def common_lengths(tensors: Iterable[Tensor]) -> dict[Dim, Tensor]:
    return {dim: lengths for x in tensors for dim, lengths in x.lengths.items()}


def elementwise(function: Callable[..., tf.Tensor], *operands: Operand) -> Tensor:
    """Apply a TensorFlow function to operands broadcast by dim identity. Numbers take the last tensor's dtype."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    dims = common_dims([x.dims for x in tensors])
    raws = [_operand(x, dims, tensors[-1].dtype) for x in operands]
    return Tensor(call(function, *raws), dims, common_lengths(tensors))


def _operand(x: Operand, dims: tuple[Dim, ...], dtype: tf.DType) -> tf.Tensor:
    if not isinstance(x, Tensor):
        if not dtype.is_floating and x != int(x):
            raise HighbeamError(f"Cannot combine the number {x} with {dtype.name} values. Cast them to float32 first.")
        return call(tf.constant, bool(x) if dtype.is_bool else x if dtype.is_floating else int(x), dtype)
    # TensorFlow adds leading axes by itself, which keeps graphs small.
    return x.raw if x.dims == dims[len(dims) - len(x.dims) :] else x.aligned(dims)


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    branches = [x for x in (if_true, if_false) if isinstance(x, Tensor)] or [constant(if_true)]
    if not isinstance(if_true, Tensor) and not isinstance(if_false, Tensor):
        if_true = branches[0]
    return elementwise(tf.where, condition, if_true, if_false).as_sparse(branches[0].sparse_dim)


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise(tf.maximum, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise(tf.minimum, a, b)


def broadcast(x: Tensor, *others: Tensor, dims: Sequence[Dim] | None = None) -> Tensor:
    """Repeat `x` to have exactly `dims`, by default its own and the others'. The others give the sizes."""
    tensors = (x, *others)
    dims = common_dims([y.dims for y in tensors]) if dims is None else tuple(dims)
    if set(dims) == set(x.dims):
        return x.transpose(dims)
    shape = [dim.size or next(y.size(dim) for y in tensors if dim in y.dims) for dim in dims]
    return x.rearranged(tf.broadcast_to(x.aligned(dims), shape), dims, common_lengths(reversed(tensors)))
