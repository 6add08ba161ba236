"""What compiling and padding would silently do to users' TensorFlow code, found by reading the operations it adds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor
from highbeam.tensor.tracing import ShapeGraph, added_operations, current_graph

_ALONG_AN_AXIS = {"Sum", "Mean", "Max", "Min", "Prod", "All", "ArgMax", "ArgMin", "ReverseV2", "Softmax", "LogSoftmax"}
_REARRANGING = {"Identity", "Cast", "Reshape", "Transpose", "BroadcastTo", "ExpandDims", "Squeeze", "StridedSlice"}
_ZERO_FROM_FIRST = {*_REARRANGING, "Abs", "Neg", "Square", "Sqrt", "Sign", "Relu", "Tanh", "Pow", "RealDiv", "Sum"}


@contextmanager
def checking_callback(scope: Scope, sources: Sequence[Tensor] = ()) -> Iterator[None]:
    """Turn assertions, which XLA drops, into checks. Refuse stateful randomness, and reading the sources' padding."""
    with added_operations() as operations:
        yield
    for operation in operations:
        # An assertion that prints tensors is wrapped in a branch, which runs it only on failure.
        if operation.type == "Assert" or (operation.type.endswith("If") and "AssertGuard" in operation.name):
            holds = Tensor(tf.reduce_all(operation.inputs[0]), ())
            scope.check(holds, f"the assertion {_wording(operation)} failed in a batch.")
            operation._update_input(0, tf.constant(True))
        elif operation.type.startswith(("Random", "TruncatedNormal", "Multinomial")):
            raise HighbeamError(
                f"TensorFlow's {operation.type} cannot be repeated or resumed once compiled. "
                "Use tf.random.stateless_*, with seed=self.seed()."
            )
    # Only there do padded sizes differ from all others, so that a size tells which axis is which.
    if isinstance(current_graph(), ShapeGraph):
        _refuse_reading_padding(operations, sources)


def _wording(operation: tf.Operation) -> str:
    """The assertion's constant texts, or else its name."""
    if operation.type == "Assert":
        candidates = [x.op for x in operation.inputs]
    else:
        candidates = operation._false_graph.get_operations()
    constants = [op.get_attr("value") for op in candidates if op.type == "Const"]
    texts = [text.decode().strip(" .") for value in constants for text in value.string_val if text]
    return repr(texts[0] if texts else operation.name.split("/")[0])


def _refuse_reading_padding(operations: Sequence[tf.Operation], sources: Sequence[Tensor]) -> None:
    """Find a reduction over a dynamic axis of values that took no notice of the lengths. Summing zeros is fine."""
    fixed = {x.size(dim) for x in sources for dim in x.dims if not dim.is_dynamic}
    dynamic = {x.size(dim): dim for x in sources for dim in x.inner_dims if dim.is_dynamic and x.size(dim) not in fixed}
    aware = {known.raw.ref() for x in sources for dim in x.lengths for known in (x.lengths[dim], x.mask([dim]))}
    zero_padded = {x.raw.ref(): True for x in sources if x.lengths}
    for operation in operations:
        inputs = [x.ref() for x in operation.inputs]
        if not aware.isdisjoint(inputs):
            aware.update(y.ref() for y in operation.outputs)
        elif any(x in zero_padded for x in inputs) and not operation.type.startswith("Shape"):
            zeros = [zero_padded.get(x, False) for x in inputs]
            if (dim := _axis_read(operation, dynamic)) and not (operation.type == "Sum" and zeros[0]):
                raise HighbeamError(
                    f"Its {operation.type} over {dim} would include padding. Use a layer such as 'reduce', or mask "
                    "with source(i, as_data=True).mask()."
                )
            stays_zero = any(zeros) if operation.type == "Mul" else zeros[0] and operation.type in _ZERO_FROM_FIRST
            stays_zero |= operation.type in ("AddV2", "Sub", "SquaredDifference") and all(zeros)
            zero_padded |= {y.ref(): stays_zero for y in operation.outputs}


def _axis_read(operation: tf.Operation, dynamic: dict[int, Dim]) -> Dim | None:
    if operation.type not in _ALONG_AN_AXIS:
        return None
    values, *given = operation.inputs
    axes = tf.get_static_value(given[0]) if given else -1
    sizes = [] if axes is None else [values.shape[int(axis)] for axis in np.ravel(axes)]
    return next((dynamic[size] for size in sizes if size in dynamic), None)
