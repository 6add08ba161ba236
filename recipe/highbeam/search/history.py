"""What each step leaves behind, in buffers of [steps, batch, width, ...], and the way back through them."""

from typing import NamedTuple

import tensorflow as tf

from highbeam.search.decoder import Nest, Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.nests import map_state, where
from highbeam.search.pruning import slots, take


class Entry(NamedTuple):
    parents: Tensor
    labels: Tensor
    raw_scores: Tensor
    records: Nest
    attention: Tensor | None


def allocate(example: Entry, max_steps: int) -> Entry:
    """Buffers in which a step that never ran leaves each hypothesis in its slot."""
    buffers = map_state(lambda leaf: tf.zeros([max_steps, *leaf.shape], leaf.dtype), example)
    shape = buffers.parents.shape
    return buffers._replace(parents=tf.broadcast_to(slots(*shape[1:]), shape), raw_scores=tf.fill(shape, IMPOSSIBLE))


def write(buffers: Nest, index: Tensor, entry: Nest) -> Nest:
    return map_state(lambda buffer, leaf: tf.tensor_scatter_nd_update(buffer, [[index]], leaf[None]), buffers, entry)


def trace_back(history: Entry, steps_run: Tensor, last_slots: Tensor, steps: Tensor) -> Entry:
    """The entries on the way to `last_slots` [batch, n], as [batch, n, steps, ...] and 0 from `steps` on."""
    max_steps, batch, width = history.parents.shape

    def step_back(index: Tensor, current: Tensor, path: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return index - 1, take(tf.gather(history.parents, index), current), write(path, index, current)

    start = (steps_run - 1, last_slots, tf.zeros([max_steps, *last_slots.shape], tf.int32))
    _, _, path = tf.while_loop(lambda index, *_: index >= 0, step_back, start)
    places = (tf.range(max_steps) * batch + tf.range(batch)[:, None, None]) * width + tf.transpose(path, [1, 2, 0])
    taken = tf.sequence_mask(steps, max_steps)

    def along_path(buffer: Tensor) -> Tensor:
        values = tf.gather(tf.reshape(buffer, [max_steps * batch * width, *buffer.shape[3:]]), places)
        return where(taken, values, tf.zeros([], values.dtype))

    return map_state(along_path, history)
