"""Walking an exported graph, from its inputs to a network dict with weights."""

import inspect
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from highbeam.dims import Dim, FeatureDim, batch_dim
from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Step, Value, dtype_name
from highbeam.importers.pytorch.limits import Limits
from highbeam.importers.pytorch.operators import CONVERTERS
from highbeam.importers.pytorch.operators.arithmetic import as_value, checked, combine
from highbeam.importers.pytorch.operators.factories import bind_item
from highbeam.importers.pytorch.program import Input, Program
from highbeam.network import Network

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ITEMS = ("item", "_local_scalar_dense")
_MOST_MODULES_LISTED = 3
_FAILED = object()


@dataclass(frozen=True)
class Converted:
    network: dict[str, dict[str, Any]]
    extern_data: dict[str, dict[str, Any]]
    weights: dict[str, np.ndarray]
    keys: dict[str, str]
    """The key of `extern_data` for each of the program's inputs."""
    exported: ExportedProgram
    values: dict[Node, Value]
    """For the nodes of `exported`, the layers that compute them."""


def convert(program: Program, batch_axes: Mapping[str, int | None]) -> Converted:
    """`batch_axes` has the name of each output's layer, and the axis that the layer leaves out."""
    return _Walk(program, _simplified(program.exported)).run(batch_axes)


def constants_of(exported: ExportedProgram) -> dict[str, torch.Tensor]:
    """The parameters, buffers and other fixed tensors, by the names of their placeholders."""
    stored = {**exported.state_dict, **exported.constants}
    specs = exported.graph_signature.input_specs
    return {spec.arg.name: stored[spec.target] for spec in specs if spec.kind != InputKind.USER_INPUT}


def operator_name(node: Node) -> str:
    return getattr(node.target, "_opname", None) or getattr(node.target, "__name__", str(node.target))


def is_assertion(node: Node) -> bool:
    return operator_name(node).startswith(("_assert", "sym_constrain"))


def module_of(node: Node) -> str:
    """The path of the innermost module that was running."""
    return next(reversed((node.meta.get("nn_module_stack") or {"": ("",)}).values()))[0]


def describe_module(node: Node) -> str:
    path, kind = next(reversed((node.meta.get("nn_module_stack") or {"": ("", "")}).values()))
    return f"{path!r} ({str(kind).rpartition('.')[2]})" if path else "the top module"


def _is_known(node: Node) -> bool:
    name = operator_name(node)
    is_number = isinstance(node.meta.get("val"), (*_SYMBOLIC, int, float))
    return name in (*CONVERTERS, *_ITEMS) or node.target is operator.getitem or is_assertion(node) or is_number


def _simplified(exported: ExportedProgram) -> ExportedProgram:
    """The program with no work done in place, and with PyTorch's own expansions of the operators that we lack."""
    constants = constants_of(exported)
    variable = {node for node in exported.graph.find_nodes(op="placeholder") if node.name not in constants}
    unknown = []
    for node in (node for node in exported.graph.nodes if node.op == "call_function"):
        if variable.intersection(node.all_input_nodes):
            variable.add(node)
        is_foldable = node not in variable and hasattr(node.target, "_schema") and not node.target._schema.is_mutable
        unknown += [node] * (not _is_known(node) and not is_foldable)
    if not unknown:
        return exported
    table = torch.export.default_decompositions()
    expansions = {op: table[op] for op in list(table.keys()) if op._opname not in (*CONVERTERS, *_ITEMS)}
    try:
        with warnings.catch_warnings(action="ignore"):
            return exported.run_decompositions(expansions)
    except Exception:  # an expansion that needs fixed sizes; the walk names the operators
        return exported


class _Walk:
    def __init__(self, program: Program, exported: ExportedProgram) -> None:
        self.program, self.exported, self.builder = program, exported, Builder()
        self.results: dict[Node, Any] = {}
        self.extern_data: dict[str, dict[str, Any]] = {}
        self.operator_counts = Counter(map(module_of, exported.graph.nodes))
        self.keys: dict[str, str] = {}
        self.refused: dict[str, dict[str, None]] = defaultdict(dict)

    def run(self, batch_axes: Mapping[str, int | None]) -> Converted:
        specs, (output,) = self.exported.graph_signature.output_specs, self.exported.graph.find_nodes(op="output")
        for spec in (spec for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION):
            raise HighbeamError(f"The module changes {spec.target!r} when it runs. Export it in eval mode.")
        returned = [x for x, spec in zip(output.args[0], specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
        self.builder.names.update(batch_axes)
        self._read_inputs()
        for node in self._needed(returned):
            self.results[node] = self._result(node)
        if self.refused:
            raise HighbeamError(self._refusal())

        self.builder.step = Step()
        outputs = [self._argument(x) for x in returned if x is not None]
        for (name, batch_axis), x in zip(batch_axes.items(), outputs, strict=True):
            self._add_output(name, as_value(self.builder, x), batch_axis)
        return self._pruned(list(batch_axes))

    def _needed(self, returned: list[Any]) -> list[Node]:
        """A formula names its symbols without reading their nodes, so those that make symbols are always kept."""
        nodes = [node for node in self.exported.graph.nodes if node.op == "call_function"]
        needed = {x for x in returned if isinstance(x, Node)} | {n for n in nodes if operator_name(n) in _ITEMS}
        for node in reversed(nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        return [node for node in nodes if node in needed]

    # Inputs and outputs

    def _read_inputs(self) -> None:
        b, constants = self.builder, constants_of(self.exported)
        placeholders = {node.name: node for node in self.exported.graph.find_nodes(op="placeholder")}
        self.results = {node: constants.get(name, node.meta.get("val")) for name, node in placeholders.items()}
        b.parameter_names = {tensor: name for name, tensor in self.exported.state_dict.items()}
        for given in sorted(self.program.inputs.values(), key=lambda each: bool(each.lengths_of)):
            node = placeholders[given.name]
            if given.lengths_of:
                length = b.sizes.known[self.program.inputs[given.lengths_of].length]
                self.results[node] = as_value(b, length, dtype_name(given.example.dtype)).viewed([()])
            else:
                self.results[node] = self._input(given, node)

    def _input(self, given: Input, node: Node) -> Value:
        b, key = self.builder, given.name if self.keys else "data"
        key = self.keys[given.name] = f"{key}_input" if key in self.extern_data else key
        layer, shape = "data" if key == "data" else f"data:{key}", list(map(self._size, node.meta["val"].shape))
        if given.length is not None and given.length not in b.sizes.known:
            time = b.sizes.known[given.length] = b.sizes.new("time" if key == "data" else f"{key}_time")
            b.origins[time] = layer
        dims: dict[int, Dim] = {}
        for axis in sorted(range(len(shape)), key=lambda axis: axis != given.time_axis):
            if axis != given.batch_axis:
                dims[axis] = b.sizes.fresh(shape[axis], dims.values())
        dtype = dtype_name(given.example.dtype)
        self.extern_data[key] = {"dims": (batch_dim, *dims.values()), "dtype": dtype}
        tables = [user.args[0].meta["val"] for user in node.users if operator_name(user) == "embedding"]
        if tables and isinstance(count := tables[0].shape[0], int):
            b.label_counts[layer] = count
            self.extern_data[key]["sparse_dim"] = FeatureDim(f"{key}_labels", count)
        x = Value(layer, tuple((dims[axis],) if axis in dims else () for axis in range(len(shape))), dtype)
        return b.without_units(x if given.length is None else self._within_limits(x, given.length, given.limits))

    def _within_limits(self, x: Value, length: sympy.Expr, allowed: Limits) -> Value:
        """A module's lower limit mostly stems from tracing, and is tried when verifying. A file's cannot be."""
        b, least, most = self.builder, allowed.least, allowed.most
        limits = [("less_equal", "most", most)] * (most is not None)
        limits += [("greater_equal", "least", least)] * (least > 2 and self.program.is_file)
        for relation, word, limit in limits:
            labels = b.label_counts.get(x.layer)
            holds = combine(b, relation, length, limit)
            x = checked(b, x, holds, f"the imported model takes at {word} {limit} frames.")
            b.label_counts.update({x.layer: labels} if labels else {})
        return x

    def _add_output(self, name: str, x: Value, batch_axis: int | None) -> None:
        b = self.builder
        x = x if batch_axis is None else x.viewed(x.without(batch_axis))
        x = b.single(x, *range(x.rank))
        layer = (
            {"class": "transpose", "from": x.layer, "perm": x.dims}
            if x.rank > 1
            else {"class": "copy", "from": x.layer}
        )
        b.layers[name] = layer if name == "output" else {**layer, "is_output_layer": True}

    def _pruned(self, outputs: list[str]) -> Converted:
        b = self.builder
        needed = {node.path for node in Network(b.layers, self.extern_data).plan("forward", outputs).reads}
        needed |= {b.layers[name]["reuse_params"] for name in needed if "reuse_params" in b.layers.get(name, {})}
        network = {name: layer for name, layer in b.layers.items() if name in needed}
        weights = {f"{layer}/{name}": x for layer in network for name, x in b.weights.get(layer, {}).items()}
        values = {node: x for node, x in self.results.items() if isinstance(x, Value) and x.layer in network}
        return Converted(network, self.extern_data, weights, self.keys, self.exported, values)

    # Operators

    def _result(self, node: Node) -> Any:
        name, example = operator_name(node), node.meta.get("val")
        if isinstance(example, (*_SYMBOLIC, int, float)) and name not in _ITEMS:
            return _FAILED if any(self.results[source] is _FAILED for source in node.all_input_nodes) else example
        arguments = pytree.tree_map_only(Node, self._argument, (list(node.args), dict(node.kwargs)))
        leaves = pytree.tree_leaves(arguments)
        try:
            if any(x is _FAILED for x in leaves):
                if not _is_known(node):
                    raise HighbeamError("")
                return _FAILED
            if node.target is operator.getitem:
                return self._part(node, *arguments[0])
            if self._is_fixed(node, leaves):
                return self._folded(node, *arguments)
            return self._converted(node, *arguments)
        except HighbeamError as error:
            self._refuse(node, f" with {error}" if str(error) else "")
            return _FAILED

    def _argument(self, node: Any) -> Any:
        result = self.results.get(node) if isinstance(node, Node) else node
        return self._size(result) if isinstance(result, _SYMBOLIC) else result

    def _size(self, size: Any) -> Any:
        """A size or other Python number in a batch of one sequence: a plain number if it is fixed, else a formula."""
        if not isinstance(size, _SYMBOLIC):
            return size
        known = {**self.builder.sizes.known, **dict.fromkeys(self.program.batch_sizes, 1)}
        fixed = {symbol: sympy.Integer(n) for symbol, n in known.items() if isinstance(n, int)}
        formula = sympy.sympify(size.node.expr.xreplace(fixed))
        return int(formula) if formula.is_Integer else float(formula) if formula.is_number else formula

    def _part(self, node: Node, results: Any, index: int) -> Any:
        if results[index] is not None:
            return results[index]
        self._refuse(node.args[0], f" with its result number {index + 1} in use")
        return _FAILED

    def _is_fixed(self, node: Node, leaves: list[Any]) -> bool:
        schema = getattr(node.target, "_schema", None)
        if schema is None or torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in schema.name:
            return False
        return not any(isinstance(x, Value | sympy.Basic) for x in leaves)

    def _folded(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """What depends on no input is computed now, such as a filter from its normalised parts."""
        with torch.enable_grad():  # which marks what stems from a parameter
            result = node.target(*args, **kwargs)
        if isinstance(symbol := self._size(node.meta.get("val")), sympy.Symbol) and isinstance(result, int):
            self.builder.sizes.known[symbol] = result
        return result

    def _converted(self, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        b, name, example = self.builder, operator_name(node), node.meta.get("val")
        if name in _ITEMS:
            b.step = Step(name, module_of(node))
            if isinstance(symbol := self._size(example), sympy.Basic) and symbol not in b.sizes.known:
                bind_item(b, args[0], symbol)
            return example
        if name not in CONVERTERS or getattr(node.target, "namespace", "") not in ("aten", "highbeam"):
            raise HighbeamError("")
        examples = [x for x in pytree.tree_leaves(example) if torch.is_tensor(x)]
        shapes = [list(map(self._size, x.shape)) for x in examples]
        b.step = Step(
            name, module_of(node), dtype_name(examples[0].dtype), shapes, self.operator_counts[module_of(node)] == 1
        )
        result = pytree.tree_map_only(Value, b.without_units, _call(b, node, args, kwargs))
        for x, shape in zip(pytree.tree_leaves(result), shapes, strict=False):
            for index, size in enumerate(shape if isinstance(x, Value) else ()):
                if isinstance(size, sympy.Expr):
                    b.sizes.known.setdefault(size, b.extent(x, index))
        return result

    def _refuse(self, node: Node, detail: str) -> None:
        name, called = operator_name(node), node.meta.get("torch_fn", ("", ""))[1].rpartition(".")[2]
        origin = f" (part of {called})" if called.strip("_") not in name else ""
        self.refused[f"{name}{origin}{detail}"][describe_module(node)] = None

    def _refusal(self) -> str:
        lines = ["These operators cannot be imported:"]
        for name, modules in self.refused.items():
            more = len(modules) - _MOST_MODULES_LISTED
            lines.append(
                f"  {name}, in {', '.join(list(modules)[:_MOST_MODULES_LISTED])}" + f" and {more} more" * (more > 0)
            )
        return "\n".join(lines)


def _call(b: Builder, node: Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
    converter, declared = CONVERTERS[operator_name(node)], node.target._schema.arguments
    given = {each.name: each.default_value for each in declared if each.has_default_value()}
    given |= dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    first = given.pop(declared[0].name)
    given["x"] = given.pop("self", None)
    _, leading, *others = inspect.signature(converter).parameters.values()
    first = as_value(b, first) if leading.annotation is Value else first
    return converter(b, first, **{each.name: given[each.name] for each in others if each.name in given})
