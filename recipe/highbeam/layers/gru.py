"""The gated recurrent unit."""

from typing import Literal

import tensorflow as tf

from highbeam.layers import initializers
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.linear import input_dim, project
from highbeam.layers.options import Axis, InitialValue
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, broadcast, dot
from highbeam.tensor.scan import Values


@register_layer("gru")
class Gru(FiniteLayer):
    """A GRU over an axis, as in cuDNN and PyTorch: the reset gate acts after the product with the state.

    The gates are in the order reset, update, candidate. The last state is offered as `<layer>/h`.
    """

    axis: Axis = "T"
    direction: Literal[1, -1] = 1
    initial_state: InitialValue = 0
    """A number, `zeros`, `ones`, `var` (learned) or a layer."""
    forward_weights_init: InitializerOption = initializers.glorot_uniform
    recurrent_weights_init: InitializerOption = initializers.glorot_uniform
    bias_init: InitializerOption = initializers.zeros

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        axis, out = find_axis(x, self.axis), scope.out_dim()
        rows, hidden = scope.new_dim(input_dim(x).size, "in"), scope.new_dim(out.size, "hidden")
        gates = scope.new_dim(3 * (out.size or 0), "gates")

        def thirds(z: Tensor) -> list[Tensor]:
            z = z.transpose([*z.without(gates), gates])
            return [z.like(raw, (*z.dims[:-1], hidden)) for raw in tf.split(z.raw, 3, axis=-1)]

        def step(state: Values, inputs: Values, weights: Values) -> tuple[Values, Values]:
            new, old = thirds(inputs["x"]), thirds(dot(state["h"], weights["W"], hidden) + weights["b"])
            reset, update = (activate("sigmoid", new[gate] + old[gate]) for gate in (0, 1))
            candidate = activate("tanh", new[2] + reset * old[2])
            h = candidate + update * (state["h"] - candidate)
            return {"h": h}, {"output": h}

        forward = scope.parameter("W", [rows, gates], self.forward_weights_init)
        projected = project(x.transpose([axis, *x.without(axis)]), input_dim(x), forward, rows)
        inputs = {"x": projected + scope.parameter("b", [gates], self.bias_init)}
        weights = {
            "W": scope.parameter("W_re", [hidden, gates], self.recurrent_weights_init),
            "b": scope.parameter("b_re", [gates], self.bias_init),
        }
        start = broadcast(scope.initial_value(self.initial_state, "initial_h", [hidden]), scope.positions(hidden))
        last, outputs = scope.recur(step, {"h": start}, inputs, weights, axis=axis, reverse=self.direction == -1)
        scope.publish("h", last["h"].rename({hidden: out}))
        return outputs["output"].rename({hidden: out})
