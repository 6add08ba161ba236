"""Comparing a converted network with PyTorch. The truth for a sequence is what PyTorch gives for it alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import Interpreter, Node

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.archive import first_line
from highbeam.importers.pytorch.conversion import Converted, constants_of, describe_module, is_assertion, operator_name
from highbeam.importers.pytorch.program import Program, Row
from highbeam.model import Model

TOLERANCE = 5e-4
"""The greatest difference allowed, as a share of the greatest value that PyTorch gives."""
_ROUNDING = 1e-6
_MASKING = 1e30  # values beyond this stand for infinity
_MOST_ROWS = 4
_VARIATIONS = ((1, 3), (2 / 3, 0), (2, 0), (1, -1), (1, 2), (0.5, 0), (1, -2), (1, 4), (1, 8), (3, 0))  # times, plus

Outputs = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Trial:
    """A batch, with PyTorch's outputs for each of its sequences."""

    rows: list[Row]
    outputs: list[Outputs]


class Verifier:
    """Runs PyTorch when it is made, which shows where each output has its batch axis."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._random = torch.Generator().manual_seed(0)
        self._refused: list[Row] = []
        rows = program.example_rows()[:_MOST_ROWS]
        try:
            self.trials = [Trial(rows, [program.run([row]) for row in rows])]
        except Exception as error:
            raise HighbeamError(f"PyTorch fails on a sequence of the example: {first_line(error)}.") from error
        if not self.trials[0].outputs[0]:
            raise HighbeamError("The module returns no tensor.")
        self.trials.append(self._second_trial(rows[0]))
        self.batch_axes = self._batch_axes(rows[0], self.trials[0].outputs[0])

    def verify(self, converted: Converted) -> float:
        """The greatest difference. A larger one than `TOLERANCE` allows is an error that names the first layer."""
        model = Model(converted.network, converted.extern_data, compiled=False, debug_print_layer_output_template=False)
        model.load_weights(converted.weights)
        greatest = 0.0
        for trial in self.trials:
            found = model.forward(_batch(converted, trial.rows), list(self.batch_axes))
            for index, outputs in enumerate(trial.outputs):
                for name, axis in self.batch_axes.items():
                    ours, theirs = found[name][index], outputs[name].numpy()
                    theirs = theirs if axis is None else theirs.squeeze(axis)
                    if mismatch := _mismatch(ours, theirs):
                        raise HighbeamError(self._blame(model, converted, trial.rows, index, f"{name!r} {mismatch}"))
                    greatest = max(greatest, _difference(ours, theirs))
        for row in self._refused[:1]:
            self._require_refused(model, converted, row)
        return greatest

    # Inputs

    def _second_trial(self, example: Row) -> Trial:
        """Other values at other lengths, odd and even, of which PyTorch may refuse some."""
        trial, seen = Trial([], []), {self._lengths(row) for row in self.trials[0].rows}
        for sizes, is_inside in self._other_sizes(example):
            row = self._resampled(example, sizes)
            if (sizes and self._lengths(row) in seen) or (is_inside and len(trial.rows) >= _MOST_ROWS):
                continue
            seen.add(self._lengths(row))
            try:
                trial.outputs.append(self.program.run([row]))
                trial.rows.append(row)
            except Exception:
                is_longer = self._lengths(row) > self._lengths(example)  # a shorter one may just be too short
                self._refused += [row] * (is_longer and self.program.is_file)
        if not trial.rows:
            raise HighbeamError("PyTorch fails on every length that was tried besides the example's.")
        return trial

    def _other_sizes(self, example: Row) -> Iterator[tuple[dict[sympy.Expr, int], bool]]:
        """Values for the symbols of the inputs' lengths, and whether they are inside the program's limits."""
        known: dict[sympy.Expr, int] = {}
        timed = [(each.length, each) for each in self.program.inputs.values() if each.length is not None]
        for length, each in timed:
            for symbol in length.free_symbols - known.keys():
                known[symbol] = int(sympy.solve(length.subs(known) - len(example[each.name]), symbol)[0])
        for factor, added in _VARIATIONS:
            sizes = {symbol: int(size * factor) + added + place for place, (symbol, size) in enumerate(known.items())}
            if all(each.limits.least <= length.subs(sizes) <= (each.limits.most or math.inf) for length, each in timed):
                yield sizes, True
        for length, each in timed if not self.program.is_file else ():
            for least in sorted(each.limits.lower) if length.is_Symbol else ():
                yield known | {length: least - 1}, False

    def _resampled(self, example: Row, sizes: Mapping[sympy.Expr, int]) -> Row:
        """The example's frames in a random order, so that labels stay valid. Constant floats would show too little."""
        row = {}
        for name, x in example.items():
            if (length := self.program.inputs[name].length) is not None:
                count = int(length.subs(sizes)) if sizes else len(x)
                x = x[torch.randint(len(x), (count,), generator=self._random)]
            if x.is_floating_point() and "mask" not in name:
                noise = torch.rand(x.shape, generator=self._random, dtype=x.dtype)
                x = noise if bool((x == x.flatten()[0]).all()) else x * (1 - noise / 4)
            row[name] = x
        return row

    def _lengths(self, row: Row) -> tuple[int, ...]:
        return tuple(len(x) for name, x in row.items() if self.program.inputs[name].length is not None)

    def _batch_axes(self, row: Row, alone: Outputs) -> dict[str, int | None]:
        """The axis of each output that grows with the batch. Refuses a module whose sequences affect each other."""
        try:
            together = self.program.run([row, self._resampled(row, {})])
        except Exception:  # it takes one sequence at a time
            return {name: list(x.shape).index(1) if 1 in x.shape else None for name, x in alone.items()}
        axes: dict[str, int | None] = {}
        for name, x in alone.items():
            both, sizes = together[name], [*x.shape, None]
            axis = next((axis for axis, size in enumerate(both.shape) if size != sizes[axis]), None)
            is_squeezed = both.ndim > x.ndim
            if is_squeezed:
                axis = next(
                    axis for axis in range(both.ndim) if both.select(axis, 0).squeeze().shape == x.squeeze().shape
                )
            first = both if axis is None else both.narrow(axis, 0, 1)
            if mismatch := _mismatch(first.squeeze().numpy(), x.squeeze().numpy()):
                raise HighbeamError(
                    f"In PyTorch, a sequence's {name!r} depends on the rest of its batch, or on chance: beside another "
                    f"sequence of its length it {mismatch}. Here each sequence has a result of its own."
                )
            axes[name] = None if is_squeezed else axis
        return axes

    # Failures

    def _require_refused(self, model: Model, converted: Converted, row: Row) -> None:
        try:
            model.forward(_batch(converted, [row]), list(self.batch_axes))
        except HighbeamError:
            return
        raise HighbeamError(
            f"The program refuses {self._describe(row)}, so it was traced along a branch that holds for only some "
            "lengths. Rewrite the module so that it does not branch on a size."
        )

    def _blame(self, model: Model, converted: Converted, rows: Sequence[Row], index: int, symptom: str) -> str:
        """Run the exported graph too, and compare each of its nodes with the layer for it."""
        start = f"The import differs from PyTorch on {self._describe(rows[index])}: {symptom}."
        layers = list(dict.fromkeys(x.layer for x in converted.values.values()))
        found = model.forward(_batch(converted, rows), layers)
        templates = model.network.templates("forward", layers).layers
        for node, theirs in _node_results(self.program, converted, rows[index]).items():
            if x := converted.values.get(node):
                dims = [dim for dim in templates[x.layer].output.dims if not dim.is_outer]
                ours = found[x.layer][index].transpose([dims.index(dim) for dim in x.dims])
                if mismatch := _mismatch(ours.reshape(theirs.shape) if ours.size == theirs.size else ours, theirs):
                    origin = f"{operator_name(node)} in {describe_module(node)}"
                    return f"{start} The first layer that differs is {x.layer!r}, from {origin}: it {mismatch}."
        return (
            f"{start} Every layer agrees with the exported graph, so torch.export has kept a number or a branch from "
            "the example. Rewrite the module so that it neither branches on a size nor turns one into a plain number."
        )

    def _describe(self, row: Row) -> str:
        lengths = ", ".join(map(str, dict.fromkeys(self._lengths(row))))
        return f"a sequence of length {lengths}" if lengths else "an input"


def _node_results(program: Program, converted: Converted, row: Row) -> dict[Node, np.ndarray]:
    results = {}

    class Recorder(Interpreter):
        def run_node(self, node: Node) -> Any:
            result = None if is_assertion(node) else super().run_node(node)
            if isinstance(result, torch.Tensor):
                results[node] = result.detach().numpy().copy()
            return result

    exported, given = converted.exported, iter(program.arguments([row]))
    constants, placeholders = constants_of(exported), exported.graph.find_nodes(op="placeholder")
    try:
        with torch.no_grad():
            Recorder(exported.graph_module).run(
                *(constants[n.name] if n.name in constants else next(given) for n in placeholders)
            )
    except RuntimeError:  # the graph does not hold for this length, and the nodes so far are all there is to compare
        pass
    return results


def _batch(converted: Converted, rows: Sequence[Row]) -> dict[str, list[np.ndarray]]:
    return {key: [row[name].numpy() for row in rows] for name, key in converted.keys.items()}


def _mismatch(ours: np.ndarray, theirs: np.ndarray) -> str | None:
    if ours.shape != theirs.shape:
        return f"has the shape {list(ours.shape)}, not {list(theirs.shape)}"
    scale = np.abs(theirs, dtype=float, where=np.abs(theirs, dtype=float) < _MASKING, out=np.zeros(theirs.shape))
    allowed = TOLERANCE * scale.max(initial=0) + _ROUNDING if theirs.dtype.kind == "f" else 0
    difference = _difference(ours, theirs)
    return None if difference <= allowed else f"is off by {difference:.3g} on values up to {scale.max(initial=0):.3g}"


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    ours, theirs = (np.clip(x.astype(float), -_MASKING, _MASKING) for x in (ours, theirs))
    return float(np.where(np.isnan(ours) & np.isnan(theirs), 0, np.abs(ours - theirs)).max(initial=0))
