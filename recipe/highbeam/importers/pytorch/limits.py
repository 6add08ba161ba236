"""The lengths for which an exported graph holds. Tracing notes each test of a size, and follows one side."""

import bisect
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy
import torch
from torch.export import ExportedProgram

_SIZE = re.compile(r"L\['(\w+)'\]\.size\(\)\[(\d+)\]")
_HUGE = range(2**30, 2**30 + 64)  # lengths beyond any limit, with many remainders


class Limits(NamedTuple):
    lower: frozenset[int] = frozenset()
    """Each length below which some test goes the other way."""
    most: int | None = None

    @property
    def least(self) -> int:
        return max(self.lower, default=2)


def limits_of(exported: ExportedProgram, name: str, axis: int, length: sympy.Expr, example: int) -> Limits:
    """For an input's axis, whose size is `length` in the graph and `example` in the example."""
    lower, upper = set(), set()
    if (known := exported.range_constraints.get(length)) is not None:
        lower.add(int(known.lower))
        upper |= {int(known.upper)} if known.upper.is_Integer else set()
    for holds in _guards(exported, name, axis):
        if all(map(holds, _HUGE)):
            lower.add(next((size + 1 for size in range(example, 1, -1) if not holds(size)), 0))
        elif not any(map(holds, _HUGE)):
            upper.add(bisect.bisect_left(range(_HUGE.start), True, lo=example, key=lambda size: not holds(size)) - 1)
    # Tracing assumes of every size that it is at least 2.
    return Limits(frozenset(size for size in lower if size > 2), min(upper, default=None))


def _guards(exported: ExportedProgram, name: str, axis: int) -> Iterator[Callable[[int], bool]]:
    """The tests of this size alone. A program keeps them as Python expressions, which PyTorch runs at each call."""
    for code in exported._guards_code:
        test = _SIZE.sub("size", code)
        if {(found.lower(), int(place)) for found, place in _SIZE.findall(code)} == {(name, axis)} and "L[" not in test:
            yield functools.partial(_holds, eval(f"lambda size: {test}", {"math": math, "torch": torch}))


def _holds(test: Callable[[int], bool], size: int) -> bool:
    try:
        return test(size)
    except ZeroDivisionError:  # by a length derived from this one, which leaves no frames
        return False
