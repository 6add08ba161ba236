"""PyTorch's symbolic sizes as dims."""

import itertools
import math
from collections.abc import Collection, Iterable
from typing import Any

import sympy

from highbeam.dims import Dim, FeatureDim, SpatialDim
from highbeam.errors import HighbeamError

Extent = Dim | int
Size = Any
"""A number that PyTorch computes from shapes, as a SymPy formula, or the `Extent` that it has been found to be."""

_TRIAL_LENGTHS = (*range(2, 66), 1009, 5040, 100_003)
_NOT_A_DIM = "which is no sum, product or quotient of the inputs' lengths"


class Sizes:
    """What each symbol stands for, and which dims are in use.

    A tensor holds no dim twice, so each size has a series of dims: `d64`, `d64_2`, ... for a fixed one, and for a
    dynamic one the dim itself and then its twins, such as the keys' time in self-attention.
    """

    def __init__(self) -> None:
        self.known: dict[sympy.Expr, Extent] = {}
        self.originals: dict[Dim, Dim] = {}
        self._twins: dict[tuple[Dim, int], Dim] = {}
        self._bases: list[Dim] = []

    def new(self, name: str) -> Dim:
        """A dynamic dim that has nothing to do with any other."""
        self._bases.append(SpatialDim(unused(name, [dim.name for dim in (*self._bases, *self.originals)])))
        return self._bases[-1]

    def fresh(self, size: Size, taken: Collection[Dim] = ()) -> Dim:
        """The first dim of this size that is not `taken`."""
        extent = self.extent(size)
        return next(dim for index in itertools.count(1) if (dim := self._nth(extent, index)) not in taken)

    def extent(self, size: Size) -> Extent:
        if isinstance(size, Dim):
            return size.size or self.originals.get(size) or size
        if isinstance(size, int):
            return size
        added, taken = self._parts(size)
        if isinstance(taken, Dim) and not isinstance(added, Dim):
            raise HighbeamError("a size that shrinks as the input grows")
        if isinstance(taken, Dim):
            differences = {self.measure(added, length) - self.measure(taken, length) for length in _TRIAL_LENGTHS}
            if len(differences) == 1:
                return differences.pop()
        return self.extent(added - taken)  # type: ignore[operator]

    def symbol(self, extent: Extent) -> sympy.Expr:
        """A symbol for `extent`, to compute with."""
        symbol = sympy.Dummy(integer=True)
        self.known[symbol] = extent
        return symbol

    def product(self, dims: Iterable[Dim]) -> Extent:
        return math.prod(map(self.extent, dims))

    def measure(self, size: Size, length: int = _TRIAL_LENGTHS[-1]) -> int:
        """The size if the first input had this length, and other inputs unrelated ones."""
        extent = self.extent(size)
        if isinstance(extent, int):
            return extent

        def of_base(base: Dim) -> int:
            if base in self.originals:
                return self.measure(base, length)
            index = self._bases.index(base)
            return length + index * (length * 7 % 11 - 5) * (length // 6)

        return extent.evaluate(of_base)

    def fits(self, size: Size, within: Size) -> bool:
        """Whether `size` is at most `within` for inputs of any length."""
        return all(self.measure(size, length) <= self.measure(within, length) for length in _TRIAL_LENGTHS)

    def same(self, a: Size, b: Size) -> bool:
        return self.fits(a, b) and self.fits(b, a)

    def _nth(self, extent: Extent, index: int) -> Dim:
        if isinstance(extent, int):
            if extent < 1:
                raise HighbeamError("an empty tensor")
            return FeatureDim(f"d{extent}" + f"_{index}" * (index > 1), extent)
        if index == 1:
            return extent
        if (extent, index) not in self._twins:
            twin = SpatialDim(unused("other_time", [dim.name for dim in (*self._bases, *self.originals)]))
            self._twins[extent, index], self.originals[twin] = twin, extent
        return self._twins[extent, index]

    def _parts(self, size: sympy.Expr) -> tuple[Extent, Extent]:
        """The size as a difference, since no dim is negative."""
        if size in self.known:
            return self.known[size], 0
        match type(size).__name__, size.args:
            case _ if size.is_Integer:
                return int(size), 0
            case "Add", terms:
                parts = list(map(self._parts, terms))
                return sum(part[0] for part in parts), sum(part[1] for part in parts)
            case "Mul", (factor, *others) if factor.is_Integer:
                added, taken = (part * abs(int(factor)) for part in self._parts(sympy.Mul(*others)))
                return (added, taken) if factor > 0 else (taken, added)
            case "Mul", factors:
                return math.prod(map(self.extent, factors)), 0
            case "Pow", (base, power) if power.is_Integer and power > 0:
                return math.prod([self.extent(base)] * int(power)), 0
            case "FloorDiv" | "CleanDiv", (dividend, divisor) if divisor.is_Integer and divisor > 0:
                return self._quotient(dividend, int(divisor))
            case "Mod" | "PythonMod", (dividend, divisor) if divisor.is_Integer and divisor > 0:
                (added, taken), (up, down) = self._parts(dividend), self._quotient(dividend, int(divisor))
                return added + down * int(divisor), taken + up * int(divisor)
            case "Max", (least, other) if least in (0, 1):
                return self._parts(other)
            case "FloorDiv" | "CleanDiv", _:
                return self._recognized(size), 0
        raise HighbeamError(f"the size {size}, {_NOT_A_DIM}")

    def _recognized(self, size: sympy.Expr) -> Extent:
        """What a formula that PyTorch has not simplified, such as `s0**2 // s0`, always equals."""
        lengths = _TRIAL_LENGTHS[len(_TRIAL_LENGTHS) // 2 :]
        values = [
            size.xreplace({known: sympy.Integer(self.measure(extent, length)) for known, extent in self.known.items()})
            for length in lengths
        ]
        for candidate in (*self.known.values(), int(values[0]) if values[0].is_Integer else 0):
            if values == [self.measure(candidate, length) for length in lengths]:
                return candidate
        raise HighbeamError(f"the size {size}, {_NOT_A_DIM}")

    def _quotient(self, dividend: sympy.Expr, divisor: int) -> tuple[Extent, Extent]:
        added, taken = self._parts(dividend)
        if isinstance(added, int) and isinstance(taken, Dim):
            return 0, (taken - added).ceil_div(divisor)
        return (added - taken) // divisor, 0  # type: ignore[operator]


def unused(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name_2`, ... that is not taken."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in names if candidate not in taken)
