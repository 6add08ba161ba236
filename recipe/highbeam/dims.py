"""Named dims, as plain values that hash and pickle without TensorFlow.

Two dims are the same axis when their kind, name and size agree. A dim holds no data: the lengths of a dynamic dim
travel with each tensor that has it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from highbeam.errors import HighbeamError

Kind = Literal["batch", "beam", "loop", "spatial", "feature"]


@dataclass(frozen=True, repr=False)
class Dim:
    """An axis with a name. Make one with `SpatialDim` or `FeatureDim`."""

    kind: Kind
    name: str
    size: int | None = None

    def __repr__(self) -> str:
        if self.kind == "batch":
            return "batch_dim"
        size = "" if self.size is None else f", {self.size}"
        return f"{self.kind.title()}Dim({self.name!r}{size})"


def SpatialDim(name: str, size: int | None = None) -> Dim:
    """An axis of positions, such as time. Without a size, each sequence has its own length."""
    return Dim("spatial", name, size)


def FeatureDim(name: str, size: int) -> Dim:
    """An axis of features or labels."""
    if size < 1:
        raise HighbeamError(f"FeatureDim {name!r} needs a size of at least 1, not {size}.")
    return Dim("feature", name, size)


batch_dim = Dim("batch", "batch")
