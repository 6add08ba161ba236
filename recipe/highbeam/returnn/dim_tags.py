"""RETURNN's constructors for dims."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

from highbeam.dims import Dim, FeatureDim, SpatialDim, batch_dim


class DimTags:
    """Stands for RETURNN's class `Dim`, once named `DimensionTag`, in one config.

    There, each call makes a new dim whatever its description. Our dims are equal when their names are, so a
    description that comes again gets a number.
    """

    Types = SimpleNamespace(Unspecified=None, Batch="batch", Spatial="spatial", Time="spatial", Feature="feature")

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def __call__(
        self, dimension: int | None = None, *, kind: str | None = None, description: str = "", name: str = ""
    ) -> Dim:
        if kind == "batch":
            return batch_dim
        label = name or description or "unnamed"
        self._uses[label] += 1
        if self._uses[label] > 1:
            label += f"#{self._uses[label]}"
        return FeatureDim(label, dimension) if dimension and kind != "spatial" else SpatialDim(label, dimension)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, Dim)

    def spatial(self, description: str, dimension: int | None = None) -> Dim:
        return self(dimension, kind="spatial", description=description)

    def feature(self, description: str, dimension: int | None) -> Dim:
        return self(dimension, kind="feature", description=description)
