"""The Levenshtein distance between label sequences."""

import tensorflow as tf

from highbeam.dims import Dim, implicit_dim
from highbeam.tensor.core import Tensor, broadcast, minimum, positions
from highbeam.tensor.scan import Values, scan
from highbeam.tensor.shapes import gather
from highbeam.tensor.shifts import length_of, shifted

_FAR = 2**30


def edit_distance(a: Tensor, a_time: Dim, b: Tensor, b_time: Dim) -> Tensor:
    """The fewest substitutions, insertions and deletions that turn `a` into `b`."""
    prefixes = implicit_dim("edit_distance:prefixes", b.size(b_time) + 1, "spatial")
    prefix = positions(prefixes)
    last_label = shifted(b.cast(tf.int32), b_time, prefix, -1)

    def earlier(row: Tensor, by: int) -> Tensor:
        return shifted(row, prefixes, prefix, -by, fill=_FAR)

    def step(_: Tensor, state: Values, inputs: Values, constants: Values) -> tuple[Values, Values]:
        differs = (~last_label.equals(inputs["label"])).cast(tf.int32)
        row = minimum(state["row"] + 1, earlier(state["row"], 1) + differs)
        # Runs of insertions, by doubling their length, so that a row needs no loop of its own.
        for power in range(b.size(b_time).bit_length()):
            row = minimum(row, earlier(row, 2**power) + 2**power)
        return {"row": row}, {}

    cases = dict.fromkeys([*a.without(a_time), *b.without(b_time)])
    first = broadcast(prefix, a, b, dims=(*cases, prefixes))
    final, _ = scan(step, a.positions(a_time), {"row": first}, {"label": a.cast(tf.int32)}, {}, differentiable=False)
    return gather(final["row"], prefixes, length_of(b, b_time))
