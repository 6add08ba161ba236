"""TensorFlow assertions in users' code. XLA drops them without a word, so they become checks that the host raises."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor
from highbeam.tensor.tracing import current_graph


@contextmanager
def checking_assertions(scope: Scope) -> Iterator[None]:
    graph = current_graph()
    start = graph.version
    yield
    if graph.version == start:
        return
    for operation in graph.get_operations()[start - graph.version :]:
        # An assertion that prints tensors is wrapped in a branch, which runs it only on failure.
        if operation.type == "Assert" or (operation.type.endswith("If") and "AssertGuard" in operation.name):
            holds = Tensor(tf.reduce_all(operation.inputs[0]), ())
            scope.check(holds, f"the assertion {_wording(operation)} failed in a batch.")
        elif operation.type.startswith(("Random", "TruncatedNormal", "Multinomial")):
            raise HighbeamError(
                f"TensorFlow's {operation.type} cannot be repeated or resumed once compiled. "
                "Use tf.random.stateless_*, with seed=self.seed()."
            )


def _wording(operation: tf.Operation) -> str:
    """The assertion's constant texts, or else its name."""
    if operation.type == "Assert":
        candidates = [x.op for x in operation.inputs]
    else:
        candidates = operation._false_graph.get_operations()
    constants = [op.get_attr("value") for op in candidates if op.type == "Const"]
    texts = [text.decode() for value in constants for text in value.string_val if text]
    return repr(texts[0] if texts else operation.name.split("/")[0])
