"""LSTMs and GRUs."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators import elementwise
from highbeam.importers.pytorch.operators.arithmetic import Operand, as_value, uniform
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.shapes import joined, stack
from highbeam.importers.pytorch.operators.slicing import select

_LSTM_GATES = [2, 0, 1, 3]  # PyTorch has input, forget, candidate, output


@converts("lstm", "gru", "recurrence")
def recurrence(
    b: Builder,
    x: Value,
    hx: Operand | Sequence[Operand],
    params: Sequence[torch.Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    starts = dict(zip("hc", hx if isinstance(hx, list) else [hx], strict=False))
    directions, count = (1, -1) if bidirectional else (1,), 4 if has_biases else 2
    if len(params) != num_layers * len(directions) * count:
        raise HighbeamError("proj_size")
    x = x.viewed([x.axes[1], x.axes[0], x.axes[2]]) if batch_first else x
    cells: list[Value] = []
    for depth in range(num_layers):
        x = _features_last(b, b.single(elementwise.dropout(b, x, dropout) if depth else x, 0, 2))
        for direction in directions:
            number = len(cells)
            state = {name: _start(b, start, number, x) for name, start in starts.items()}
            name = f"l{depth}" + "_reverse" * (direction == -1) if len(params) > count else None
            cells.append(_cell(b, x, params[number * count : (number + 1) * count], state, direction, name))
        x = joined(b, cells[-len(directions) :], 2)
    finals = [[replace(y, layer=f"{y.layer}/{name}", axes=y.axes[1:]) for y in cells] for name in starts]
    return [x.viewed([x.axes[1], x.axes[0], x.axes[2]]) if batch_first else x, *(stack(b, each) for each in finals)]


def _cell(
    b: Builder,
    x: Value,
    params: Sequence[torch.Tensor],
    state: dict[str, Value | None],
    direction: int,
    name: str | None,
) -> Value:
    forward, recurrent, *biases = params
    biases = biases or [torch.zeros(len(forward))] * 2
    out = b.sizes.fresh(recurrent.shape[1], x.others(2))
    options = {"axis": x.axes[0][0], "direction": direction, "out_dim": out, **({"hint": name} if name else {})}
    if "c" not in state:
        weights = {"W": forward.T, "W_re": recurrent.T, "b": biases[0], "b_re": biases[1]}
        return b.add_weighted("gru", x, x.having(2, (out,)), weights, forward, initial_state=state["h"], **options)
    weights = {"rec/W": forward, "rec/W_re": recurrent, "rec/b": biases[0] + biases[1]}
    weights = {path: w.unflatten(0, (4, -1))[_LSTM_GATES].flatten(0, 1).t() for path, w in weights.items()}
    start = {part: value for part, value in state.items() if value} or None
    return b.add_weighted(
        "rec", x, x.having(2, (out,)), weights, forward, unit="nativelstm2", initial_state=start, **options
    )


def _start(b: Builder, states: Operand, number: int, x: Value) -> Value | None:
    """One cell's first state, or None for zeros."""
    if isinstance(states, torch.Tensor) and not states.requires_grad and not states.any():
        return None
    every = as_value(b, states)
    if uniform(b, every) == 0:
        return None
    state = b.single(select(b, every, 0, number), 1)
    if x.axes[1]:
        raise HighbeamError("an initial state for sequences that are folded into the batch")
    return state


def _features_last(b: Builder, x: Value) -> Value:
    """Recurrent layers take the last dim of fixed size for the features."""
    return b.add("transpose", x, x.axes, perm=x.dims) if any(dim.size for dim in x.others(2)) else x
