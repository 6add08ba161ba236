"""A trie in flat arrays, for n-grams and for spellings. Its size enters a compiled program only as a shape."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from highbeam.search.decoder import Tensor

ROOT = 0
_CHILDREN_AT_ONCE = 16


class Trie(NamedTuple):
    """Nodes are sorted by parent, then by symbol. The last one stands for all that is absent, and has no children."""

    symbols: Tensor  # int32 [nodes]: on the edge into each node
    first_child: Tensor  # int32 [nodes + 1]

    @classmethod
    def from_edges(cls, parents: np.ndarray, symbols: np.ndarray) -> "Trie":
        """From the sorted edges into nodes 1, 2, ..."""
        child_counts = np.bincount(parents, minlength=len(parents) + 2)
        return cls(np.pad(symbols, 1).astype(np.int32), np.cumsum(np.r_[1, child_counts], dtype=np.int32))

    @property
    def absent(self) -> int:
        return self.symbols.shape[0] - 1

    def child(self, nodes: Tensor, symbols: Tensor) -> Tensor:
        """Each node's child by a symbol, or `absent`."""

        def halve(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            middle = low + (high - low) // 2
            is_before = (low < high) & (tf.gather(self.symbols, middle) < symbols)
            return tf.where(is_before, middle + 1, low), tf.where(is_before, high, middle)

        start, stop = self._children(nodes)
        found, _ = tf.while_loop(lambda low, high: tf.reduce_any(low < high), halve, (start, stop))
        return tf.where((found < stop) & (tf.gather(self.symbols, found) == symbols), found, self.absent)

    def spread(self, nodes: Tensor, values: Tensor, table: Tensor) -> Tensor:
        """`table` [batch, beam, symbols], with the `values` of each node's children put at their symbols.

        The work follows the most children that one of `nodes` [batch, beam] has.
        """
        batch, beam_size, width = table.shape
        start, stop = (bound[..., None] for bound in self._children(nodes))
        rows = tf.reshape(tf.range(batch * beam_size) * width, [batch, beam_size, 1])
        spare = batch * beam_size * width

        def put(done: Tensor, flat: Tensor) -> tuple[Tensor, Tensor]:
            children = tf.minimum(start + done + tf.range(_CHILDREN_AT_ONCE), stop)
            places = tf.where(children < stop, rows + tf.gather(self.symbols, children), spare)
            return done + _CHILDREN_AT_ONCE, tf.tensor_scatter_nd_update(
                flat, places[..., None], tf.gather(values, children)
            )

        most = tf.reduce_max(stop - start)
        _, flat = tf.while_loop(lambda done, _: done < most, put, (0, tf.pad(tf.reshape(table, [-1]), [[0, 1]])))
        return tf.reshape(flat[:spare], table.shape)

    def _children(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        return tf.gather(self.first_child, nodes), tf.gather(self.first_child, nodes + 1)
