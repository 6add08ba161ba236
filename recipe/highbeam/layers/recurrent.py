"""LSTM layers."""

import functools
import operator
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers import initializers
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.cells import UNITS, Cell, Layout, NativeCell
from highbeam.layers.extents import axis_or_steps
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.linear import input_dim
from highbeam.layers.matching import join_features, match
from highbeam.layers.options import Axis, InitialValue, Ref, lowered
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast
from highbeam.tensor.scan import Values

Unit = Annotated[Literal[*UNITS], BeforeValidator(lowered)]  # type: ignore[valid-type]


@register_layer("rnn_cell")
class Lstm(FiniteLayer):
    """An LSTM over the steps of the enclosing loop. Each step's state is offered as `<layer>/c` and `<layer>/h`."""

    state_prefix: ClassVar[str] = ""
    """Where a learned initial state is kept, below the layer."""

    unit: Unit
    unit_opts: dict[str, Any] | None = None
    """The options of the unit."""
    initial_state: InitialValue | dict[Literal["c", "h"], InitialValue] | None = None
    """A number, `zeros`, `ones`, `var` (learned) or a layer; or one of these for each of `c` and `h`."""
    forward_weights_init: InitializerOption = Field(
        None, validation_alias=AliasChoices("forward_weights_init", "weights_init")
    )
    """By default `recurrent_weights_init`, or else Glorot uniform. Also spelt `weights_init`."""
    recurrent_weights_init: InitializerOption = None
    """By default `forward_weights_init`."""
    bias_init: InitializerOption = initializers.zeros

    @model_validator(mode="after")
    def _check_unit_opts(self) -> Self:
        self.cell()
        return self

    def cell(self) -> Cell:
        try:
            return self._cell_class().parse(self.unit_opts or {})
        except HighbeamError as error:
            raise HighbeamError(f"In 'unit_opts' of unit {self.unit!r}: {error}") from None

    def initial_of(self, published: str | None) -> InitialValue:
        if published is None:
            return self.initial_output
        if self._initial_state(published) == "var":
            raise HighbeamError("'prev:' cannot read a state whose start is learned. Give it as a 'variable' layer.")
        return self._initial_state(published)

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        return self._run(scope, x, axis=None if scope.frame.step else find_axis(x, "T"))

    def _run(self, scope: Scope, x: Tensor, axis: Dim | None, reverse: bool = False) -> Tensor:
        cell, out = self.cell(), scope.out_dim()
        forward_init = self.forward_weights_init or self.recurrent_weights_init or initializers.glorot_uniform
        layout = Layout(
            rows=scope.new_dim(input_dim(x).size, "in"),
            hidden=scope.new_dim(out.size, "hidden"),
            gates=scope.new_dim(4 * (out.size or 0), "gates"),
            forward_init=forward_init,
            recurrent_init=self.recurrent_weights_init or forward_init,
            bias_init=self.bias_init,
        )

        def step(state: Values, inputs: Values, weights: Values) -> tuple[Values, Values]:
            state, output = cell.step(layout, state, inputs, weights)
            return state, {"output": output, **(state if axis is None else {})}

        # Steps first, so that the loop reads its inputs without moving them.
        inputs, weights = cell.prepare(scope, layout, x if axis is None else x.transpose([axis, *x.without(axis)]))
        initial = {name: self._start(scope, name, layout.hidden) for name in ("c", "h")}
        last, outputs = scope.recur(step, initial, inputs, weights, axis=axis, reverse=reverse)
        for name in initial:
            scope.publish(name, (outputs if axis is None else last)[name].rename({layout.hidden: out}))
        return outputs["output"].rename({layout.hidden: out})

    def _cell_class(self) -> type[Cell]:
        return UNITS[self.unit]

    def _initial_state(self, name: str) -> InitialValue:
        option: Any = self.initial_state
        return (option.get(name) if isinstance(option, dict) else option) or 0

    def _start(self, scope: Scope, name: str, hidden: Dim) -> Tensor:
        value = scope.initial_value(self._initial_state(name), f"{self.state_prefix}initial_{name}", [hidden])
        return broadcast(value, scope.positions(hidden))


@register_layer("rec")
class LstmOverTime(Lstm):
    """An LSTM over the input's time axis, or, if it has none, over the steps of the enclosing loop.

    Its last state is offered as `<layer>/c` and `<layer>/h`. Here the unit `lstmblock` means the native one.
    """

    state_prefix = "rec/"

    unit: Unit = "lstm"
    direction: Literal[1, -1] = 1
    axis: Axis | None = None

    @classmethod
    def accepts(cls, options: Mapping[str, Any]) -> bool:
        return not isinstance(options.get("unit"), Mapping)

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        axis = axis_or_steps(scope, x, "T" if self.axis is None else self.axis)
        if axis is None and self.direction == -1:
            raise HighbeamError("The steps of a loop cannot be read backwards.")
        return self._run(scope, x, axis, reverse=self.direction == -1)

    def _cell_class(self) -> type[Cell]:
        return NativeCell if self.unit in ("lstmblock", "lstmblockfused") else UNITS[self.unit]


@register_layer("get_last_hidden_state")
class LastHiddenState(FiniteLayer):
    """The state of LSTM layers: at the sequence's end, or in a loop at this step."""

    joins_sources = False

    key: Literal["*", "flat", "c", "h"] = "*"
    """A part of the state. By default `c` and `h`, joined."""
    combine: Literal["concat", "add"] = "concat"
    """What to do with the states of several sources."""

    @property
    def parts(self) -> list[str]:
        return [self.key] if self.key in ("c", "h") else ["c", "h"]

    def inputs(self, searching: bool) -> tuple[Ref, ...]:
        return tuple(Ref(f"{source}/{part}") for source in super().inputs(searching) for part in self.parts)

    def __call__(self, scope: Scope, *parts: Tensor) -> Tensor:
        if self.combine == "add":
            count = len(self.parts)
            parts = tuple(functools.reduce(operator.add, match(scope, *parts[i::count])) for i in range(count))
        return join_features(scope, parts)
