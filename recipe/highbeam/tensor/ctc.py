"""The CTC forward algorithm."""

import tensorflow as tf

from highbeam.dims import Dim, implicit_dim
from highbeam.tensor.core import Tensor, broadcast, elementwise, maximum, positions, where
from highbeam.tensor.products import dot
from highbeam.tensor.reductions import reduce
from highbeam.tensor.scan import Values, scan
from highbeam.tensor.shapes import gather

# Stands for log 0. It is finite, so that differences of it are no NaN.
_NEVER = -1e30


def ctc_log_likelihood(
    log_probs: Tensor, time: Dim, labels: Dim, target: Tensor, target_time: Dim
) -> tuple[Tensor, Tensor]:
    """The log probability of `target` summed over all alignments, and whether there is any. Blank is the last label."""
    states = implicit_dim("ctc:states", 2 * target.size(target_time) + 1, "spatial")
    state, blank = positions(states), log_probs.size(labels) - 1
    length = target.lengths.get(target_time)
    last = maximum(length, 0) * 2 if length else Tensor(tf.constant(2 * target.size(target_time)), ())

    # Even states are blanks. An odd one may be reached straight from the label before it, unless that is the same.
    is_label = (state % 2).equals(1)
    label = where(is_label, gather(target.cast(tf.int32), target_time, state // 2), blank).as_sparse(None)
    may_skip = is_label & ~label.equals(_shifted(label, states, 2, blank))
    one_hot = label.equals(positions(labels)).cast(log_probs.dtype)
    emissions = dot(maximum(log_probs, _NEVER), one_hot, labels)

    def step(_: Tensor, previous: Values, inputs: Values, constants: Values) -> tuple[Values, Values]:
        stay = previous["alpha"]
        advance = _shifted(stay, states, 1, _NEVER)
        skip = where(may_skip, _shifted(stay, states, 2, _NEVER), _NEVER)
        return {"alpha": maximum(elementwise(_log_add, stay, advance, skip) + inputs["emission"], _NEVER)}, {}

    start = broadcast(where(state.equals(0), 0.0, _NEVER), emissions, dims=emissions.without(time))
    final, _ = scan(step, log_probs.positions(time), {"alpha": start}, {"emission": emissions}, {})
    ends = state.equals(last) | state.equals(last - 1)
    likelihood = reduce(where(ends, final["alpha"], _NEVER), "logsumexp", states)
    # Written so that a NaN counts as possible, and so is not hidden.
    return likelihood, ~(likelihood < _NEVER / 2)


def _shifted(x: Tensor, dim: Dim, by: int, fill: float) -> Tensor:
    padded = tf.pad(x.raw, [(by * (known == dim), 0) for known in x.dims], constant_values=tf.constant(fill, x.dtype))
    return x.like(padded[(slice(None),) * x.axis(dim) + (slice(-by),)])


def _log_add(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    top = tf.stop_gradient(tf.maximum(tf.maximum(a, b), c))
    return top + tf.math.log(tf.exp(a - top) + tf.exp(b - top) + tf.exp(c - top))
