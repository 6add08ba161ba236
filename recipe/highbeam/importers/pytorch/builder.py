"""The network under construction, and how PyTorch's numbered axes map to the dims of its layers.

Everything here describes one sequence: the batch is an axis of size 1.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy
import torch

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.sizes import Extent, Size, Sizes, unused

Axis = tuple[Dim, ...]
"""The dims that PyTorch sees as one axis, the last varying fastest. An axis of size 1 needs none."""


@dataclass(frozen=True)
class Value:
    """A layer's output as PyTorch sees it. Transposing and most reshaping change only this view, and need no layer."""

    layer: str
    axes: tuple[Axis, ...]
    dtype: str
    size: Extent | None = None
    """Set if the value is this dim's length."""

    @property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(dim for axis in self.axes for dim in axis)

    @property
    def rank(self) -> int:
        return len(self.axes)

    def viewed(self, axes: Iterable[Axis]) -> "Value":
        return replace(self, axes=tuple(axes))

    def others(self, *indices: int) -> list[Dim]:
        """The dims of all axes but these."""
        return [dim for axis in self.without(*indices) for dim in axis]

    def without(self, *indices: int) -> tuple[Axis, ...]:
        return tuple(axis for index, axis in enumerate(self.axes) if index not in [i % self.rank for i in indices])

    def having(self, index: int, *axes: Axis) -> tuple[Axis, ...]:
        """The axes, with these in place of the one at `index`."""
        return (*self.axes[: index % self.rank], *axes, *self.axes[index % self.rank + 1 :])


@dataclass
class Step:
    """The operator that is being converted."""

    name: str = "input"
    module: str = ""
    dtype: str = "float32"
    shapes: list[list[Size]] = field(default_factory=list)
    """Of each of its results."""
    is_whole_module: bool = False


class Builder:
    def __init__(self) -> None:
        self.layers: dict[str, dict[str, Any]] = {}
        self.weights: dict[str, dict[str, np.ndarray]] = {}
        self.sizes, self.step = Sizes(), Step()
        self.origins: dict[Dim, str] = {}
        """For each dynamic dim that derives from no other, a layer that has it."""
        self.items: dict[sympy.Expr, Value] = {}
        """The tensors behind Python numbers."""
        self.label_counts: dict[str, int] = {}
        """For each input that is embedded, the number of its labels."""
        self.parameter_names: dict[torch.Tensor, str] = {}
        self.names = {"data"}
        self._made: dict[Hashable, Value] = {}
        self._owners: dict[tuple[torch.Tensor, str], str] = {}

    def add(
        self,
        kind: str,
        source: Value | Sequence[Value] | None,
        axes: Iterable[Axis],
        dtype: str | None = None,
        /,
        *,
        hint: str | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Value:
        """Add a layer whose output has these axes, unless an equal one exists. Options that are None are left out."""
        sources = [source] if isinstance(source, Value) else source or []
        given = {"class": kind, "from": source, **options}
        layer = {option: _named(value) for option, value in given.items() if value is not None}
        result = Value("", tuple(axes), dtype or sources[0].dtype)
        is_shareable = kind != "dropout" and "trainable" not in options
        if is_shareable and (known := self._made.get(repr(layer))):
            return replace(result, layer=known.layer)
        name = name or self._name(kind, hint, is_main="trainable" in options)
        result = self._made[repr(layer)] = replace(result, layer=unused(name, self.names))
        self.names.add(result.layer)
        self.layers[result.layer] = layer
        return result

    def add_weighted(
        self,
        kind: str,
        source: Value | None,
        axes: Iterable[Axis],
        weights: Mapping[str, torch.Tensor | None],
        shared: torch.Tensor | None = None,
        /,
        **options: Any,
    ) -> Value:
        """Add a layer that is named after its module. Layers made from one `shared` parameter stay tied."""
        tensors = {name: tensor for name, tensor in weights.items() if tensor is not None}
        arrays = {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
        trainable = any(tensor.requires_grad for tensor in tensors.values())
        result = self.add(kind, source, axes, "float32", trainable=trainable, **options)
        layer = self.layers[result.layer]
        if trainable:
            del layer["trainable"]
        owner = result.layer if shared is None else self._owners.setdefault((shared, kind), result.layer)
        held = self.weights.get(owner, {})
        if owner != result.layer and all(np.array_equal(held.get(name, new), new) for name, new in arrays.items()):
            layer["reuse_params"] = owner
            held.update(arrays)
        else:
            self.weights[result.layer] = arrays
        return result

    def _name(self, kind: str, hint: str | None, is_main: bool) -> str:
        """A module's path names the layer that does its work, and prefixes the names of its other layers."""
        module = self.step.module
        is_main = (is_main and not hint) or (self.step.is_whole_module and kind in ("activation", "dropout", "pool"))
        return module if module and is_main and module not in self.names else f"{module}.{hint or kind}".lstrip(".")

    def owner_of(self, parameter: torch.Tensor, kind: str) -> str | None:
        return self._owners.get((parameter, kind))

    # Axes

    def extent(self, x: Value, index: int) -> Extent:
        return self.sizes.product(x.axes[index])

    def fresh_axes(self, shape: Iterable[Size], taken: Iterable[Dim] = ()) -> tuple[Axis, ...]:
        axes: list[Axis] = []
        for size in shape:
            used = [*taken, *(dim for axis in axes for dim in axis)]
            axes.append(() if self.sizes.extent(size) == 1 else (self.sizes.fresh(size, used),))
        return tuple(axes)

    def single(self, x: Value, *indices: int) -> Value:
        """`x` with exactly one dim for each of these axes, as layers need for the axes that they work on."""
        for index in indices:
            if len(x.axes[index]) > 1:
                out = self.sizes.fresh(self.extent(x, index), x.dims)
                x = self.add("merge_dims", x, x.having(index, (out,)), axes=x.axes[index], out_dim=out)
            elif not x.axes[index]:
                x = self.repeated(x, index, self.sizes.fresh(1, x.dims))
        return x

    def repeated(self, x: Value, index: int, dim: Dim) -> Value:
        """`x` repeated along `dim`, which becomes the fastest of an axis."""
        axes = x.having(index, (*x.axes[index], dim))
        result = self.add("expand_dims", x, axes, axis="spatial", dim=dim, extra_deps=self.sources_of(dim) or None)
        return replace(result, size=x.size)

    def without_units(self, x: Value) -> Value:
        units = tuple(dim for dim in x.dims if dim.size == 1)
        if not units:
            return x
        axes = (tuple(dim for dim in axis if dim not in units) for axis in x.axes)
        return replace(self.add("squeeze", x, axes, axis=one_or_all(units)), size=x.size)

    def renamed(self, x: Value, names: Mapping[Dim, Dim]) -> Value:
        """`x` with other dims. Where they are dynamic, the layer checks that the lengths agree."""
        pending = {old: new for old, new in names.items() if old != new}
        while pending:
            ready = {old: new for old, new in pending.items() if new not in x.dims}
            if not ready:  # a cycle, which a spare dim opens
                old = next(iter(pending))
                ready = {old: self.sizes.fresh(old, (*x.dims, *pending.values()))}
            axes = [tuple(ready.get(dim, dim) for dim in axis) for axis in x.axes]
            x = self.add("reinterpret_data", x, axes, hint="retag", set_dim_tags=ready)
            pending = {ready.get(old, old): new for old, new in pending.items() if ready.get(old) != new}
        return x

    def unify(
        self, values: Sequence[Value], labels: Sequence[Sequence[Hashable]]
    ) -> tuple[list[Value], dict[Hashable, Axis]]:
        """Give axes with the same label the same dims, and others different ones. Also returns each label's dims."""
        values = [self.without_units(x) for x in values]
        uses: dict[Hashable, list[tuple[int, int]]] = {label: [] for own in labels for label in own}
        order = sorted(range(len(values)), key=lambda number: -len(values[number].dims))
        for number in order:
            for index, label in enumerate(labels[number]):
                uses[label] += [(number, index)] * bool(values[number].axes[index])
        for places in uses.values():
            if len({tuple(dim.size for dim in values[number].axes[index]) for number, index in places}) > 1:
                for number, index in places:
                    values[number] = self.single(values[number], index)

        found: dict[Hashable, Axis] = {}
        taken: list[Dim] = []
        for number in order:
            x = values[number]
            names: dict[Dim, Dim] = {}
            for label, axis in zip(labels[number], x.axes, strict=True):
                if axis and label not in found:
                    for dim in axis:
                        taken.append(self.sizes.fresh(dim, (*taken, *x.dims)) if dim in taken else dim)
                    found[label] = tuple(taken[-len(axis) :])
                names.update(zip(axis, found.get(label, ()), strict=False))
            values[number] = self.renamed(x, names)
        return values, {label: found.get(label, ()) for label in uses}

    def broadcast(self, values: Sequence[Value]) -> tuple[list[Value], tuple[Axis, ...]]:
        """`unify` by PyTorch's rule for element-wise operators. Also returns the result's axes."""
        values, found = self.unify(values, [range(-x.rank, 0) for x in values])
        return values, tuple(found[label] for label in range(-len(found), 0))

    # Dims as values

    def sources_of(self, dim: Dim) -> list[str]:
        """The layers that must come before one that names `dim`, for its lengths to be known."""
        bases = sorted((base for base in dim.bases if base.is_dynamic), key=str)
        return [self.origins.get(base) or self.positions(base).layer for base in bases]

    def positions(self, dim: Dim) -> Value:
        """0, 1, 2, ... along `dim`."""
        if original := self.sizes.originals.get(dim):
            return self.renamed(self.positions(original), {original: dim})
        if not dim.is_dynamic:
            return self.add("range", None, [(dim,)], "int32", limit=dim.size, out_spatial_dim=dim)
        return self._about("range_in_axis", dim, [(dim,)])

    def length(self, dim: Dim) -> Value:
        return replace(self._about("length", dim, []), size=dim)

    def _about(self, kind: str, dim: Dim, axes: list[Axis]) -> Value:
        first, *others = self.sources_of(dim)
        return self.add(kind, Value(first, (), "int32"), axes, axis=dim, extra_deps=others or None)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.dtype == dtype:
            return x
        return replace(self.add("cast", x, x.axes, dtype, dtype=dtype), size=None if dtype == "bool" else x.size)


def one_or_all(dims: Sequence[Dim]) -> Dim | tuple[Dim, ...]:
    return dims[0] if len(dims) == 1 else tuple(dims)


def dtype_name(dtype: torch.dtype) -> str:
    """Imported networks compute in float32 and int32."""
    if dtype.is_complex:
        raise HighbeamError("complex numbers")
    return "float32" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int32"


def _named(option: Any) -> Any:
    """An option with the layers' names in place of their values."""
    if isinstance(option, dict):
        return {key: _named(item) for key, item in option.items()}
    if isinstance(option, list | tuple):
        return type(option)(map(_named, option))
    return option.layer if isinstance(option, Value) else option
