"""Choosing the best extensions of a beam, and moving state along with them."""

import math
from typing import NamedTuple

import tensorflow as tf

from highbeam.search.decoder import Nest, Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.nests import map_state

_BLOCKWISE_FROM = 256  # labels; with fewer, a plain top-k is as fast


class Choice(NamedTuple):
    """[batch, beam] each, best first."""

    parents: Tensor
    labels: Tensor
    scores: Tensor


def prune(totals: Tensor, beam_size: int) -> Choice:
    """The best `beam_size` of `totals` [batch, rows, labels]. Ties go to the lower row, then the lower label."""
    batch, rows, labels = totals.shape
    if labels < _BLOCKWISE_FROM or labels < 16 * beam_size:
        scores, places = top_k(tf.reshape(totals, [batch, rows * labels]), beam_size)
        return Choice(places // labels, places % labels, scores)

    # A maximum is vectorised and top-k is not. The k best scores lie in the k blocks with the best maxima.
    # Each row's last block is kept apart, because padding all of `totals` would cost more than the rest together.
    width = 2 ** round(math.log2(labels * min(rows / beam_size, 1)) / 2)
    whole = labels // width
    blocks = tf.reshape(totals[:, :, : whole * width], [batch, rows, whole, width])
    rest = _padded(totals[:, :, whole * width :], width)
    maxima = tf.concat([tf.reduce_max(blocks, 3), tf.reduce_max(rest, 2, keepdims=True)], 2)
    chosen = tf.sort(tf.math.top_k(tf.reshape(maxima, [batch, -1]), beam_size).indices)
    row, block = chosen // (whole + 1), chosen % (whole + 1)
    inner = take(tf.reshape(blocks, [batch, -1, width]), row * whole + tf.minimum(block, whole - 1))
    candidates = tf.where((block == whole)[..., None], take(rest, row), inner)
    scores, places = tf.math.top_k(tf.reshape(candidates, [batch, -1]), beam_size)
    label = take(block, places // width) * width + places % width
    return Choice(take(row, places // width), tf.minimum(label, labels - 1), scores)


def top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`tf.math.top_k` of [batch, n], filled with -inf if n < k."""
    best, places = tf.math.top_k(_padded(values, k), k)
    return best, tf.minimum(places, values.shape[1] - 1)


def _padded(values: Tensor, size: int) -> Tensor:
    """`values` with a last axis of at least `size`."""
    if values.shape[-1] >= size:
        return values
    return tf.pad(
        values, [[0, 0]] * (len(values.shape) - 1) + [[0, size - values.shape[-1]]], constant_values=IMPOSSIBLE
    )


def take(values: Tensor, rows: Tensor) -> Tensor:
    """values[b, rows[b, k]]: [batch, n, ...] and [batch, k] give [batch, k, ...]."""
    batch, count, *rest = values.shape
    if count == 1:
        return tf.broadcast_to(values, [*rows.shape, *rest])
    return tf.gather(tf.reshape(values, [batch * count, *rest]), rows + count * tf.range(batch)[:, None])


def reorder(state: Nest, parents: Tensor) -> Nest:
    """Give each new slot the state of its parent [batch, beam]. Pinned parts stay as they are."""
    return map_state(lambda leaf: take(leaf, parents), state)


def slots(batch: int, beam_size: int) -> Tensor:
    """[batch, beam]: each slot's own number."""
    return tf.broadcast_to(tf.range(beam_size), [batch, beam_size])
