"""Self-attention over a preallocated cache that is never reordered, at a cost that follows the steps so far."""

from collections.abc import Callable

import tensorflow as tf

from highbeam.search.decoder import Pinned, Tensor


def empty_cache(
    batch: int, beam_size: int, steps: int, heads: int, sizes: tuple[int, int], dtype: str = "float32"
) -> Pinned:
    """Room for keys and values, whose `sizes` are per head."""
    return Pinned(tuple(tf.zeros([batch, steps, beam_size, heads, size], dtype) for size in sizes))


def attend(
    cache: Pinned,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    index: Tensor,
    ancestry: Tensor,
    bias: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Pinned]:
    """Add `key` and `value` at step `index`, and attend to each hypothesis's own past: [batch, beam, heads, size].

    `query` is scaled already. `bias(position)` is added to that position's energies [batch, beam, heads].
    `ancestry` is `step.ancestry` in `before_step`, and `step.ancestry[..., 1:]` in `after_step`.
    """
    batch, steps, beam_size, heads, _ = cache.value[0].shape
    here = tf.stack([tf.range(batch), tf.fill([batch], index)], 1)
    keys, values = (
        tf.tensor_scatter_nd_update(old, here, new) for old, new in zip(cache.value, (key, value), strict=True)
    )

    def read(entries: Tensor, position: Tensor) -> Tensor:
        places = (tf.range(batch)[:, None] * steps + position) * beam_size + tf.gather(ancestry, position, axis=2)
        return tf.cast(tf.gather(tf.reshape(entries, [-1, *entries.shape[3:]]), places), tf.float32)

    # The softmax is accumulated one position at a time, so no gathered copy of the cache ever exists.
    def add_position(position: Tensor, peak: Tensor, mass: Tensor, total: Tensor) -> tuple[Tensor, ...]:
        energy = tf.reduce_sum(tf.cast(query, tf.float32) * read(keys, position), -1)
        if bias is not None:
            energy += tf.cast(bias(position), tf.float32)
        new_peak = tf.maximum(peak, energy)
        weight, decay = tf.exp(energy - new_peak), tf.exp(peak - new_peak)
        total = total * decay[..., None] + weight[..., None] * read(values, position)
        return position + 1, new_peak, mass * decay + weight, total

    shape = [batch, beam_size, heads]
    start = (tf.constant(0), tf.fill(shape, tf.float32.min), tf.zeros(shape), tf.zeros(value.shape))
    _, _, mass, total = tf.while_loop(lambda position, *_: position <= index, add_position, start)
    return tf.cast(total / mass[..., None], value.dtype), Pinned((keys, values))
