"""The full-sum loss of a monotonic transducer."""

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.layers.axes import feature_of, find_axes, find_axis
from highbeam.layers.losses import Loss, LossValue, register_loss, summed
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, broadcast, elementwise, gather, maximum, reduce, where
from highbeam.tensor.ctc import NEVER, log_add
from highbeam.tensor.scan import Values, scan
from highbeam.tensor.shifts import length_of, shifted


@register_loss("transducer")
class Transducer(Loss):
    """The negative log probability of the target, summed over all alignments with one label or blank at each frame.

    The output has a softmax for each frame and each position of the target, given the labels before that position.
    The target's last label must be 0. It is not emitted, which leaves label 0 free to be the blank.
    A sequence with too few frames adds nothing, and is counted as `skipped`.
    """

    def __call__(self, scope: Scope, output: Tensor, target: Tensor) -> LossValue:
        labels, places = feature_of(output), find_axis(target, "T")
        times = [dim for dim in find_axes(output, "spatial") if dim != places]
        if places not in output.dims or len(times) != 1 or not target.sparse_dim:
            raise HighbeamError(f"Expected an output over time, {places} and labels, but found {output}.")
        place, last = target.positions(places), length_of(target, places) - 1
        scope.check(target.equals(0).equals(place.equals(last)), "the target must end with label 0, and hold no other.")

        log_probs = activate("safe_log", output)
        blank = gather(log_probs, labels, 0)
        label = reduce(where(output.positions(labels).equals(target), log_probs, 0), "sum", labels)

        def step(_: Tensor, previous: Values, inputs: Values, constants: Values) -> tuple[Values, Values]:
            stay = previous["alpha"] + inputs["blank"]
            advance = shifted(previous["alpha"] + inputs["label"], places, place, start=-1, fill=NEVER)
            return {"alpha": maximum(elementwise(log_add, stay, advance), NEVER)}, {}

        start = broadcast(where(place.equals(0), 0.0, NEVER), blank, dims=blank.without(*times))
        final, _ = scan(step, output.positions(times[0]), {"alpha": start}, {"blank": blank, "label": label}, {})
        likelihood = reduce(where(place.equals(last), final["alpha"], 0), "sum", places)
        possible = last <= length_of(output, times[0])
        skipped = summed((~possible).cast(tf.float32))
        return LossValue(where(possible, -likelihood, 0), where(possible, last + 1, 0), {"skipped": skipped})
