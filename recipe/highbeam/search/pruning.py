"""Choosing the best extensions of a beam, and moving state along with them."""

import math
from typing import NamedTuple

import tensorflow as tf

from highbeam.search.decoder import Nest, Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.nests import map_state

_BLOCKWISE_FROM = 256  # candidates per chosen one; below this a plain top-k is as fast


class Choice(NamedTuple):
    """[batch, beam] each, best first."""

    parents: Tensor
    labels: Tensor
    scores: Tensor


def prune(totals: Tensor, beam_size: int) -> Choice:
    """The best `beam_size` of `totals` [batch, rows, labels]. Ties go to the lower row, then the lower label."""
    batch, rows, labels = totals.shape
    scores, places = top_k(tf.reshape(totals, [batch, rows * labels]), beam_size)
    return Choice(places // labels, places % labels, scores)


def top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`tf.math.top_k` of [batch, n], but faster on long rows, and filled with -inf if n < k."""
    batch, count = values.shape
    if count < _BLOCKWISE_FROM * k:
        best, places = tf.math.top_k(_padded(values, max(count, k)), k)
    else:
        # A maximum is vectorised and top-k is not. The k best values lie in the k blocks with the best maxima.
        width = 2 ** round(math.log2(count / k) / 2)
        blocks = tf.reshape(_padded(values, count + -count % width), [batch, -1, width])
        chosen = tf.sort(tf.math.top_k(tf.reduce_max(blocks, 2), k).indices)
        best, within = tf.math.top_k(tf.reshape(take(blocks, chosen), [batch, k * width]), k)
        places = take(chosen, within // width) * width + within % width
    return best, tf.minimum(places, count - 1)


def _padded(values: Tensor, count: int) -> Tensor:
    return tf.pad(values, [[0, 0], [0, count - values.shape[1]]], constant_values=IMPOSSIBLE)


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
