"""Reductions and softmax, which leave out padding. An empty sequence reduces to 0, or to the neutral truth value."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import tensorflow as tf

from highbeam.dims import Dim, format_dims
from highbeam.errors import HighbeamError
from highbeam.tensor.core import Tensor, maximum, where
from highbeam.tensor.tracing import call

Reduction = Literal["sum", "mean", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"]


def reduce(x: Tensor, mode: Reduction, over: Dim | Sequence[Dim]) -> Tensor:
    over = [over] if isinstance(over, Dim) else list(over)
    if mode == "sum":
        return _apply(tf.reduce_sum, x.masked(0, over), over)
    if mode in ("any", "all"):
        return _apply(tf.reduce_all if mode == "all" else tf.reduce_any, x.masked(mode == "all", over), over)
    if mode == "mean":
        x = x if x.dtype.is_floating else x.cast(tf.float32)
        if not any(dim in x.lengths for dim in over):
            return _apply(tf.reduce_mean, x, over)
        return reduce(x, "sum", over) / maximum(_count(x, over), 1).cast(x.dtype)

    filled = x.masked(x.dtype.max if mode.endswith("min") else x.dtype.min, over)
    if mode in ("argmax", "argmin"):
        if len(over) != 1:
            raise HighbeamError(f"{mode} works over one axis, not over {format_dims(over)}.")
        function = tf.argmax if mode == "argmax" else tf.argmin
        raw = function(filled.raw, filled.axis(over[0]), output_type=tf.int32)
        return filled.like(raw, filled.without(*over)).as_sparse(None if over[0].is_dynamic else over[0])

    function = {"max": tf.reduce_max, "min": tf.reduce_min, "logsumexp": tf.reduce_logsumexp}[mode]
    result = _apply(function, filled, over)
    if any(dim in x.lengths for dim in over):
        result = where(_count(x, over) > 0, result, 0)
    # The longest length still stands for its dim: a range up to it covers every sequence.
    return replace(result, size_of=x.size_of) if mode == "max" else result


def softmax(x: Tensor, over: Dim, *, allowed: Tensor | None = None, log: bool = False) -> Tensor:
    """Normalise over `over`. Padding, and places that are not `allowed`, get probability 0, even in an empty row."""
    if over in x.lengths:
        allowed = x.mask([over]) if allowed is None else allowed & x.mask([over])
    if allowed is not None:
        # Finite, so that a row with nothing allowed gives no NaN; halved, so that less the maximum it stays finite.
        x = where(allowed, x, x.dtype.min / 2)
    x = x.transpose([*x.without(over), over])
    if log:
        return x.like(tf.nn.log_softmax(x.raw))
    result = x.like(call(tf.nn.softmax, x.raw))
    return result if allowed is None else replace(where(allowed, result, 0), zero_padded=frozenset([over]))


def _apply(function: Callable[..., tf.Tensor], x: Tensor, over: Sequence[Dim]) -> Tensor:
    return x.like(call(function, x.raw, [x.axis(dim) for dim in over]), x.without(*over))


def _count(x: Tensor, over: Sequence[Dim]) -> Tensor:
    """How many places that are not padding each result is made of."""
    mask = x.mask(over).cast(tf.int32)
    count = _apply(tf.reduce_sum, mask, [dim for dim in over if dim in mask.dims])
    return count * math.prod(x.size(dim) for dim in over if dim not in mask.dims)
