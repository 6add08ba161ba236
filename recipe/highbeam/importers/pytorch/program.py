"""An exported program with what is known of its inputs, and PyTorch's own result for any sequences."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from highbeam.errors import HighbeamError, suggest
from highbeam.importers.pytorch.archive import first_line
from highbeam.importers.pytorch.limits import Limits, limits_of
from highbeam.importers.pytorch.tracing import traceable

Example: TypeAlias = torch.Tensor | Sequence[Any] | Mapping[str, Any]
"""The arguments of a call: one tensor, a tuple, or a dict by name."""
Row = dict[str, torch.Tensor]
"""One sequence: each input but the lengths, without its batch axis and with time first."""


@dataclass(frozen=True)
class Input:
    name: str
    example: torch.Tensor
    batch_axis: int
    time_axis: int | None
    length: sympy.Expr | None = None
    """The size of the time axis in the program."""
    limits: Limits = field(default_factory=Limits)
    lengths_of: str | None = None
    """The input whose lengths this one holds."""

    def row(self, index: int) -> torch.Tensor:
        leading = [self.batch_axis] if self.time_axis is None else [self.batch_axis, self.time_axis]
        return self.example.detach().movedim(leading, list(range(len(leading))))[index]

    def batch(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        leading = [self.batch_axis] if self.time_axis is None else [self.batch_axis, self.time_axis]
        return torch.stack(list(rows)).movedim(list(range(len(leading))), leading).contiguous()


@dataclass(frozen=True)
class Program:
    exported: ExportedProgram
    inputs: dict[str, Input]
    batch_sizes: frozenset[sympy.Expr]
    module: Callable[..., Any]
    """The truth to compare with: the user's module, or for a file the program itself."""
    is_file: bool

    def example_rows(self) -> list[Row]:
        """The example's sequences, each cut to its length."""
        count = min(each.example.shape[each.batch_axis] for each in self.inputs.values())
        rows = [{each.name: each.row(i) for each in self.inputs.values() if not each.lengths_of} for i in range(count)]
        for lengths in (each for each in self.inputs.values() if each.lengths_of):
            size = self.inputs[lengths.lengths_of or ""].length
            for row, length in zip(rows, lengths.example.tolist(), strict=False):
                row.update({name: x[: int(length)] for name, x in row.items() if self.inputs[name].length == size})
        return rows

    def arguments(self, rows: Sequence[Row]) -> list[Any]:
        """The flattened arguments for a batch of sequences of one length."""
        leaves = pytree.tree_leaves(self.exported.example_inputs)
        for place, name in enumerate(_argument_names(self.exported)):
            if (given := self.inputs.get(name)) and given.lengths_of:
                leaves[place] = torch.tensor([len(row[given.lengths_of]) for row in rows], dtype=given.example.dtype)
            elif given:
                leaves[place] = given.batch([row[name] for row in rows])
        return leaves

    def run(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """PyTorch's results, by the names of their layers."""
        args, kwargs = pytree.tree_unflatten(self.arguments(rows), pytree.tree_structure(self.exported.example_inputs))
        with torch.no_grad():
            found = [item for item in pytree.tree_leaves_with_path(self.module(*args, **kwargs)) if item[1] is not None]
        names = ["_".join(["output", *re.findall(r"\w+", pytree.keystr(path))]) for path, _ in found]
        return {name: torch.as_tensor(x) for name, (_, x) in zip(["output", *names[1:]], found, strict=True)}


def from_module(
    module: torch.nn.Module, example: Example, axes: Mapping[str, str], lengths: Mapping[str, str]
) -> Program:
    """Export the module for one sequence of any length. Call it, and use the result, in `inference`."""
    for name, tensor in module.state_dict().items():
        if tensor.device.type != "cpu" or tensor.dtype in (torch.float16, torch.bfloat16):
            raise HighbeamError(f"{name!r} is {tensor.dtype} on {tensor.device}. Import `module.cpu().float()`.")
    given = _by_name(module, example)
    inputs = _tied(_inputs({name: x for name, x in given.items() if isinstance(x, torch.Tensor)}, axes), lengths)
    for name in (name for name, x in given.items() if name not in inputs and pytree.tree_any(torch.is_tensor, x)):
        raise HighbeamError(f"Argument {name!r} holds tensors in a {type(given[name]).__name__}. Pass each by itself.")

    alone = given | {name: each.batch([each.row(0)]) for name, each in inputs.items()}
    shapes = torch.export.ShapesCollection()
    for each in inputs.values():
        if each.time_axis is not None:
            if each.example.shape[each.time_axis] < 2:
                raise HighbeamError(f"The example of {each.name!r} needs at least 2 frames, or its length stays fixed.")
            shapes[alone[each.name]] = {each.time_axis: torch.export.Dim.DYNAMIC}
    try:
        with traceable(module):
            exported = torch.export.export(module, (), alone, dynamic_shapes=shapes)
    except Exception as error:
        raise HighbeamError(_explain_failed_export(error)) from error
    # The graph may spell the arguments' names differently.
    leaves = [name for name in alone for _ in pytree.tree_leaves(alone[name])]
    renamed = dict(zip(leaves, _argument_names(exported), strict=True))
    inputs = {
        renamed[name]: replace(each, name=renamed[name], lengths_of=renamed.get(each.lengths_of or ""))
        for name, each in inputs.items()
    }
    return Program(exported, _with_lengths(inputs, exported), frozenset(), module, is_file=False)


def from_exported(exported: ExportedProgram, axes: Mapping[str, str], lengths: Mapping[str, str]) -> Program:
    if exported.example_inputs is None:
        raise HighbeamError("The program has no example inputs, so its import could not be verified.")
    leaves = zip(_argument_names(exported), pytree.tree_leaves(exported.example_inputs), strict=True)
    inputs, shapes = _inputs({name: x for name, x in leaves if isinstance(x, torch.Tensor)}, axes), _shapes(exported)
    for name, each in inputs.items():
        dynamic = [axis for axis, size in enumerate(shapes[name]) if not size.is_number and axis != each.batch_axis]
        if len(dynamic) > 1:
            raise HighbeamError(f"Input {name!r} has the dynamic axes {dynamic} besides the batch, but may have one.")
        inputs[name] = replace(each, time_axis=dynamic[0] if dynamic else None)
    batch_sizes = frozenset(shapes[name][each.batch_axis] for name, each in inputs.items())
    if any(size.is_number and size != 1 for size in batch_sizes):
        raise HighbeamError(
            "The program's inputs need a batch axis of a dynamic size, or of size 1. Export it so, "
            'or if the batch is not their first axis, say where it is, as in axes={"x": "TBF"}.'
        )
    return Program(
        exported, _with_lengths(_tied(inputs, lengths), exported), batch_sizes, exported.module(), is_file=True
    )


@contextmanager
def inference(module: torch.nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, training in modes.items():
            each.training = training


def _by_name(module: torch.nn.Module, example: Example) -> dict[str, Any]:
    args = () if isinstance(example, Mapping) else [example] if isinstance(example, torch.Tensor) else example
    kwargs = example if isinstance(example, Mapping) else {}
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise HighbeamError(f"The example does not fit {type(module).__name__}.forward{signature}: {error}.") from None
    return {**dict(zip(signature.parameters, args, strict=False)), **kwargs}


def _inputs(tensors: Mapping[str, torch.Tensor], axes: Mapping[str, str]) -> dict[str, Input]:
    if not tensors:
        raise HighbeamError("The example holds no tensor.")
    for name in axes.keys() - tensors.keys():
        raise HighbeamError(f"'axes' names {name!r}, which is no input. {suggest(name, tensors)}")
    inputs = {}
    for name, x in tensors.items():
        layout = axes.get(name, "BT".ljust(x.ndim, "F")[: x.ndim]).upper()
        if len(layout) != x.ndim or layout.count("B") != 1 or layout.count("T") > 1:
            raise HighbeamError(
                f"Input {name!r} has the shape {list(x.shape)}, which the axes {layout!r} do not describe. "
                "Give a letter for each: B for the batch, T for time if it has any, and F for the others."
            )
        inputs[name] = Input(name, x, layout.index("B"), layout.index("T") if "T" in layout else None)
    return inputs


def _tied(inputs: Mapping[str, Input], lengths: Mapping[str, str]) -> dict[str, Input]:
    """Unless told otherwise, a vector with `len` in its name holds the lengths of the last sequence before it."""
    sequences = [name for name, each in inputs.items() if each.time_axis is not None]
    vectors = [name for name, each in inputs.items() if each.example.ndim == 1]
    for name, valid in (pair for item in lengths.items() for pair in zip(item, (vectors, sequences), strict=True)):
        if name not in valid:
            role = "a vector of lengths" if valid is vectors else "an input with a time axis"
            raise HighbeamError(f"'lengths' names {name!r}, which is not {role}. {suggest(name, valid)}")
    tied = dict(inputs)
    for name in vectors:
        earlier = [other for other in list(inputs)[: list(inputs).index(name)] if other in sequences] or sequences
        named = [other for other in sequences if name.startswith(f"{other}_")]
        guess = (
            (named or earlier)[-1]
            if earlier and "len" in name and not inputs[name].example.is_floating_point()
            else None
        )
        tied[name] = replace(inputs[name], lengths_of=lengths.get(name, guess))
    return tied


def _with_lengths(inputs: Mapping[str, Input], exported: ExportedProgram) -> dict[str, Input]:
    shapes = _shapes(exported)
    described = dict(inputs)
    for name, each in inputs.items():
        if (axis := each.time_axis) is not None:
            limits = limits_of(exported, name, axis, shapes[name][axis], each.example.shape[axis])
            described[name] = replace(each, length=shapes[name][axis], limits=limits)
    return described


def _argument_names(exported: ExportedProgram) -> list[str]:
    return [spec.arg.name for spec in exported.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]


def _shapes(exported: ExportedProgram) -> dict[str, list[sympy.Expr]]:
    values = {node.name: node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")}
    return {name: [sympy.sympify(size) for size in x.shape] for name, x in values.items() if torch.is_tensor(x)}


def _explain_failed_export(error: Exception) -> str:
    if fixed := re.search(r"marked L\['(\w+)'\]\.size\(\)\[(\d+)\] as dynamic but .* constant \((\d+)\)", str(error)):
        name, axis, size = fixed.groups()
        return (
            f"The module works only if axis {axis} of {name!r} has the example's size {size}. If that axis is time, "
            "the module must not loop over it or turn its size into an int. If it is not, say which is, "
            f'as in axes={{"{name}": "BFT"}}.'
        )
    libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parent), contextmanager.__code__.co_filename, "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"torch.export cannot trace the module{place}: {first_line(error)}."
