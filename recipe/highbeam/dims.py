"""Named dims and their arithmetic, as plain values that hash and pickle without TensorFlow.

Two dims are the same axis when their kind, name and size agree. A dim holds no data: the lengths of a dynamic dim
travel with each tensor that has it. Arithmetic is kept in a normal form, so equal formulas give equal dims:

>>> time = SpatialDim("time")
>>> time + 4 - 4 == time, time.ceil_div(2).ceil_div(3) == time.ceil_div(6)
(True, True)
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from highbeam.errors import HighbeamError

Kind = Literal["batch", "beam", "loop", "spatial", "feature"]


@dataclass(frozen=True, repr=False)
class Dim:
    """An axis with a name. Make one with `SpatialDim` or `FeatureDim`, or from other dims with `+ - * //`."""

    kind: Kind
    name: str
    size: int | None = None
    implicit: bool = False
    """Made by an option such as `n_out` and not named by the user. Layers may pair it with a dim of its size."""
    formula: _Sum | _Product | _Quotient | None = field(default=None, compare=False)

    @property
    def is_dynamic(self) -> bool:
        """Whether each sequence has its own length along this dim."""
        return self.size is None and self.kind != "batch"

    @property
    def is_outer(self) -> bool:
        """Whether this dim counts independent cases (sequences, hypotheses, loop steps), which layers do not see."""
        return self.kind in ("batch", "beam", "loop")

    @property
    def bases(self) -> frozenset[Dim]:
        """The underived dims that this one is computed from."""
        if self.formula is None:
            return frozenset([self])
        return frozenset().union(*(operand.bases for operand in self.formula.operands))

    def evaluate(self, value_of: Callable[[Dim], Any]) -> Any:
        """This dim's size, given that of each dynamic base as an integer, an array or a tensor."""
        if self.size is not None:
            return self.size
        if self.formula is None:
            return value_of(self)
        return self.formula.apply([operand.evaluate(value_of) for operand in self.formula.operands])

    def __add__(self, other: Dim | int) -> Dim:
        return _combine(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim | int) -> Dim:
        return _combine(self, other, -1)

    def __mul__(self, other: Dim | int) -> Dim:
        if isinstance(other, Dim):
            factors = (*_factors(self), *_factors(other))
            return _derive(_Product(tuple(sorted(factors, key=_order))))
        if other < 1 or other != int(other):
            raise HighbeamError(f"Cannot multiply dim {self} by {other}: the factor must be a whole number from 1.")
        terms, offset = _terms(self)
        return _sum({dim: weight * other for dim, weight in terms.items()}, offset * other)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Dim | int) -> Dim:
        by = _divisor(self, divisor)
        terms, offset = _terms(self)
        if all(weight % by == 0 for weight in terms.values()):
            return _sum({dim: weight // by for dim, weight in terms.items()}, offset // by)
        (only, weight), *others = terms.items()
        if not others and weight == 1 and isinstance(only.formula, _Quotient):
            inner = only.formula
            return (inner.operands[0] + offset * inner.divisor) // (inner.divisor * by)
        return _derive(_Quotient((_sum(terms, offset % by),), by)) + offset // by

    def ceil_div(self, divisor: Dim | int) -> Dim:
        """Division that rounds up."""
        by = _divisor(self, divisor)
        return (self + (by - 1)) // by

    def __str__(self) -> str:
        if self.size is None:
            return self.name
        return f"({self.name})({self.size})" if self.formula else f"{self.name}({self.size})"

    def __repr__(self) -> str:
        if self.kind == "batch":
            return "batch_dim"
        if self.formula is not None:
            return self.formula.write(repr)
        if self.implicit or self.is_outer:
            return f"Dim({self.kind!r}, {self.name!r}, {self.size}, implicit={self.implicit})"
        size = "" if self.size is None else f", {self.size}"
        return f"{self.kind.title()}Dim({self.name!r}{size})"


def SpatialDim(name: str, size: int | None = None) -> Dim:
    """An axis of positions, such as time. Without a size, each sequence has its own length."""
    return _named("spatial", name, size)


def FeatureDim(name: str, size: int) -> Dim:
    """An axis of features or labels."""
    if size is None:
        raise HighbeamError(f"FeatureDim {name!r} needs a size. For an axis of varying length, use SpatialDim.")
    return _named("feature", name, size)


def implicit_dim(name: str, size: int | None, kind: Kind = "feature") -> Dim:
    """A dim that a layer or a data stream makes for itself."""
    return Dim(kind, name, size, implicit=True)


batch_dim = Dim("batch", "batch")


def format_dims(dims: tuple[Dim, ...] | list[Dim]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def _named(kind: Kind, name: str, size: int | None) -> Dim:
    if size is not None and (size != int(size) or size < 1):
        raise HighbeamError(f"Dim {name!r} needs a whole size of at least 1, not {size!r}.")
    return Dim(kind, name, None if size is None else int(size))


@dataclass(frozen=True)
class _Sum:
    operands: tuple[Dim, ...]
    weights: tuple[int, ...]
    offset: int

    def apply(self, values: list[Any]) -> Any:
        return sum((value * weight for value, weight in zip(values, self.weights, strict=True)), self.offset)

    def write(self, spell: Callable[[Dim], str]) -> str:
        parts = [
            (weight, spell(dim) if abs(weight) == 1 else f"{abs(weight)} * {_bracketed(dim, spell)}")
            for dim, weight in zip(self.operands, self.weights, strict=True)
        ]
        parts.sort(key=lambda part: part[0] < 0)
        if self.offset:
            parts.append((self.offset, str(abs(self.offset))))
        return " ".join(f"{'-' if weight < 0 else '+'} {text}" for weight, text in parts).removeprefix("+ ")


@dataclass(frozen=True)
class _Product:
    operands: tuple[Dim, ...]

    def apply(self, values: list[Any]) -> Any:
        return math.prod(values)

    def write(self, spell: Callable[[Dim], str]) -> str:
        return " * ".join(_bracketed(dim, spell) for dim in self.operands)


@dataclass(frozen=True)
class _Quotient:
    operands: tuple[Dim]
    divisor: int

    def apply(self, values: list[Any]) -> Any:
        return values[0] // self.divisor

    def write(self, spell: Callable[[Dim], str]) -> str:
        return f"{_bracketed(self.operands[0], spell)} // {self.divisor}"


def _bracketed(dim: Dim, spell: Callable[[Dim], str]) -> str:
    return spell(dim) if dim.formula is None else f"({spell(dim)})"


def _order(dim: Dim) -> tuple[str, str, int]:
    return dim.name, dim.kind, dim.size or 0


def _derive(formula: _Sum | _Product | _Quotient) -> Dim:
    operands = formula.operands
    sizes = [dim.size for dim in operands]
    size = None if None in sizes else formula.apply(sizes)
    name = formula.write(lambda dim: dim.name if dim.formula or size is not None else str(dim))
    if size is not None and size < 1:
        raise HighbeamError(f"Dim {name} would have size {size}, but a dim needs at least 1.")
    kind: Kind = "feature" if all(dim.kind == "feature" for dim in operands) else "spatial"
    return Dim(kind, name, size, any(dim.implicit for dim in operands), formula)


def _terms(value: Dim | int) -> tuple[dict[Dim, int], int]:
    if not isinstance(value, Dim):
        return {}, operator.index(value)
    if isinstance(value.formula, _Sum):
        return dict(zip(value.formula.operands, value.formula.weights, strict=True)), value.formula.offset
    return {value: 1}, 0


def _factors(dim: Dim) -> tuple[Dim, ...]:
    return dim.formula.operands if isinstance(dim.formula, _Product) else (dim,)


def _sum(terms: Mapping[Dim, int], offset: int) -> Dim:
    dims = sorted((dim for dim, weight in terms.items() if weight), key=_order)
    if not any(terms[dim] > 0 for dim in dims):
        raise HighbeamError("A difference of dims must leave at least one of them.")
    if len(dims) == 1 and terms[dims[0]] == 1 and offset == 0:
        return dims[0]
    return _derive(_Sum(tuple(dims), tuple(terms[dim] for dim in dims), offset))


def _combine(left: Dim, right: Dim | int, sign: int) -> Dim:
    (left_terms, left_offset), (right_terms, right_offset) = _terms(left), _terms(right)
    terms = Counter(left_terms)
    terms.update({dim: sign * weight for dim, weight in right_terms.items()})
    return _sum(terms, left_offset + sign * right_offset)


def _divisor(dim: Dim, divisor: Dim | int) -> int:
    by = divisor.size if isinstance(divisor, Dim) else divisor
    if by is None or by < 1:
        raise HighbeamError(f"Cannot divide dim {dim} by {divisor}: the divisor needs a fixed size of at least 1.")
    return operator.index(by)
