"""LSTM layers."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import tensorflow as tf
from pydantic import BeforeValidator

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers import initializers
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.dropout import dropout
from highbeam.layers.initializers import Initializer, InitializerOption
from highbeam.layers.linear import input_dim, project
from highbeam.layers.options import Axis, InitialValue, Options, Probability
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, dot
from highbeam.tensor.scan import Values

_NATIVE_UNITS = ("nativelstm2", "nativelstm", "lstm", "lstmp")
_CELL_UNITS = ("lstmblock", "lstmblockfused", "basiclstm", "standardlstm")

Unit = Annotated[Literal[*_NATIVE_UNITS, *_CELL_UNITS], BeforeValidator(lambda name: str(name).lower())]  # type: ignore[valid-type]


class UnitOptions(Options):
    forget_bias: float = 1.0
    """Added to the forget gate of a cell unit. The native unit has none."""
    rec_weight_dropout: Probability = 0.0


@register_layer("rnn_cell")
class Lstm(FiniteLayer):
    """An LSTM over the steps of the enclosing loop. Its last state is offered as `<layer>/c` and `<layer>/h`."""

    unit: Unit
    unit_opts: UnitOptions | None = None
    initial_state: InitialValue | dict[Literal["c", "h"], InitialValue] | None = None
    forward_weights_init: InitializerOption = None
    recurrent_weights_init: InitializerOption = None
    bias_init: InitializerOption = initializers.zeros

    @property
    def is_native(self) -> bool:
        """Native units keep `W`, `W_re` and `b`; cell units one `kernel` and `bias`, with the first gates swapped."""
        return self.unit in _NATIVE_UNITS

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        return self.run(scope, x, axis=None if scope.frame.step else find_axis(x, "T"))

    def run(self, scope: Scope, x: Tensor, axis: Dim | None, reverse: bool = False) -> Tensor:
        options = self.unit_opts or UnitOptions()
        out = scope.out_dim()
        rows, hidden = scope.new_dim(input_dim(x).size, "in"), scope.new_dim(out.size, "hidden")
        gates = scope.new_dim(4 * (out.size or 0), "gates")
        forward, recurrent, bias = self._weights(scope, input_dim(x), rows, hidden, gates)
        if options.rec_weight_dropout and scope.training:
            whole = recurrent
            recurrent = scope.invariant(
                "dropped", lambda: dropout(scope, whole, options.rec_weight_dropout, whole.dims)
            )

        def cell(state: Values, inputs: Values, constants: Values) -> tuple[Values, Values]:
            z = inputs["x"] + dot(state["h"], constants["W"], hidden)
            z = z.transpose([*z.without(gates), gates])
            first, second, forget, output = tf.split(z.raw, 4, axis=-1)
            candidate, gate = (first, second) if self.is_native else (second, first)
            if not self.is_native:
                forget += options.forget_bias
            dims = (*z.dims[:-1], hidden)
            c = tf.sigmoid(forget) * state["c"].aligned(dims) + tf.sigmoid(gate) * tf.tanh(candidate)
            h = z.like(tf.sigmoid(output) * tf.tanh(c), dims)
            return {"c": z.like(c, dims), "h": h}, {"h": h}

        if axis is not None:
            x = x.transpose([axis, *x.without(axis)])
        inputs = {"x": project(x, input_dim(x), forward, rows) + bias}
        initial = {name: self._initial(scope, name, hidden) for name in ("c", "h")}
        last, outputs = scope.recur(cell, initial, inputs, {"W": recurrent}, axis=axis, reverse=reverse)
        if axis is not None:
            for name, value in last.items():
                scope.publish(name, value.rename({hidden: out}))
        return outputs["h"].rename({hidden: out})

    def _initial(self, scope: Scope, name: str, hidden: Dim) -> Tensor:
        option = self.initial_state.get(name) if isinstance(self.initial_state, dict) else self.initial_state
        return broadcast(scope.initial_value(option or 0, f"rec/initial_{name}", [hidden]), scope.positions(hidden))

    def _weights(self, scope: Scope, source: Dim, rows: Dim, hidden: Dim, gates: Dim) -> tuple[Tensor, Tensor, Tensor]:
        forward_init: Initializer = (
            self.forward_weights_init or self.recurrent_weights_init or initializers.glorot_uniform
        )
        recurrent_init: Initializer = self.recurrent_weights_init or forward_init
        size = hidden.size or 0
        inputs, columns = scope.frame.run.parts_of(source), (size,) * 4
        if self.is_native:
            return (
                scope.parameter("rec/W", [rows, gates], forward_init, parts=[inputs, columns]),
                scope.parameter("rec/W_re", [hidden, gates], recurrent_init, parts=[[size], columns]),
                scope.parameter("rec/b", [gates], self.bias_init, parts=[columns]),
            )
        prefix = "rec/basic_lstm_cell" if self.unit == "basiclstm" else "rec/lstm_cell"
        kernel = scope.parameter(
            f"{prefix}/kernel", [rows + hidden, gates], forward_init, parts=[[*inputs, size], columns]
        )
        return (
            scope.invariant("forward", lambda: Tensor(kernel.raw[:-size], (rows, gates))),
            scope.invariant("recurrent", lambda: Tensor(kernel.raw[-size:], (hidden, gates))),
            scope.parameter(f"{prefix}/bias", [gates], self.bias_init, parts=[columns]),
        )


@register_layer("rec")
class LstmOverTime(Lstm):
    """An LSTM over the input's time axis, or, if it has none, over the steps of the enclosing loop."""

    unit: Unit = "lstm"
    direction: Literal[1, -1] = 1
    axis: Axis | None = None

    @classmethod
    def accepts(cls, options: Mapping[str, Any]) -> bool:
        return not isinstance(options.get("unit"), Mapping)

    @property
    def is_native(self) -> bool:
        return self.unit in (*_NATIVE_UNITS, "lstmblock", "lstmblockfused")

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        if self.axis is not None or x.time_dim or not scope.frame.step:
            return self.run(scope, x, find_axis(x, "T" if self.axis is None else self.axis), self.direction == -1)
        if self.direction == -1:
            raise HighbeamError("The steps of a loop cannot be read backwards.")
        return self.run(scope, x, axis=None)
