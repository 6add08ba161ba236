"""Refusing sequences that a network cannot handle."""

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Reference
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor


@register_layer("check")
class Check(FiniteLayer):
    """The source unchanged. A sequence in which `condition` is false anywhere is refused with `message`."""

    condition: Reference
    message: str

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        condition = scope[self.condition]
        if condition.dtype != tf.bool:
            raise HighbeamError(f"The condition must hold truth values, but is {condition}.")
        scope.check(condition, self.message)
        return x
