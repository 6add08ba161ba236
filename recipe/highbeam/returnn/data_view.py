"""RETURNN's `Data` as callbacks use it: a TensorFlow tensor with numbered axes, and the beam folded into the batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import tensorflow as tf

from highbeam import tensor
from highbeam.dims import Dim, batch_dim
from highbeam.errors import HighbeamError


class Partial:
    """A stand-in for one of RETURNN's classes, which refuses by name what it does not offer."""

    spelling = ""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise HighbeamError(f"RETURNN's {self.spelling}.{name} is not supported in callbacks.")


@dataclass(eq=False)
class DataView(Partial):
    spelling = "Data"

    placeholder: tf.Tensor
    dim_tags: tuple[Dim, ...]
    source: tensor.Tensor
    """Where the lengths and the roles of the axes come from."""

    @classmethod
    def of(cls, x: tensor.Tensor) -> DataView:
        return cls(x.raw, x.dims, x)

    def _axis(self, dim: Dim | None) -> int | None:
        return self.dim_tags.index(dim) if dim in self.dim_tags else None

    @property
    def batch_dim_axis(self) -> int | None:
        return self._axis(batch_dim)

    @property
    def time_dim_axis(self) -> int | None:
        return self._axis(self.source.time_dim)

    @property
    def feature_dim_axis(self) -> int | None:
        return self._axis(self.source.feature_dim)

    @property
    def is_batch_major(self) -> bool:
        return self.batch_dim_axis == 0

    @property
    def is_time_major(self) -> bool:
        return self.time_dim_axis == 0

    @property
    def sparse(self) -> bool:
        return self.source.sparse_dim is not None

    @property
    def dim(self) -> int | None:
        features = self.source.sparse_dim or self.source.feature_dim
        return features.size if features else None

    @property
    def dtype(self) -> str:
        return self.placeholder.dtype.name

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return tuple(dim.size if dim in self.source.dims else 1 for dim in self.dim_tags)

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(size for axis, size in enumerate(self.batch_shape) if axis != self.batch_dim_axis)

    @property
    def batch_ndim(self) -> int:
        return len(self.batch_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size_placeholder(self) -> dict[int, tf.Tensor]:
        inner = [dim for dim in self.dim_tags if dim != batch_dim]
        return {inner.index(dim): lengths.raw for dim, lengths in self.source.lengths.items()}

    def have_time_axis(self) -> bool:
        return self.time_dim_axis is not None

    def get_time_dim_tag(self) -> Dim:
        if self.source.time_dim is None:
            raise HighbeamError(f"Expected a time axis, but found {self.source}.")
        return self.source.time_dim

    def get_batch_dim(self) -> int:
        return self.source.size(batch_dim)

    def get_sequence_lengths(self) -> tf.Tensor:
        time = self.get_time_dim_tag()
        return self.source.lengths[time].raw if time.is_dynamic else tf.fill([self.get_batch_dim()], time.size)

    def get_sequence_mask(self) -> tf.Tensor:
        mask = tf.sequence_mask(self.get_sequence_lengths(), self.source.size(self.get_time_dim_tag()))
        return tf.transpose(mask) if self.is_time_major else mask

    def get_sequence_mask_broadcast(self) -> tf.Tensor:
        return self.source.mask([self.get_time_dim_tag()]).aligned(self.dim_tags)

    def _leading(self, dim: Dim) -> DataView:
        dims = (dim, *(other for other in self.dim_tags if other != dim))
        return DataView(tf.transpose(self.placeholder, list(map(self.dim_tags.index, dims))), dims, self.source)

    def copy(self, name: str | None = None) -> DataView:
        return replace(self)

    copy_template = copy

    def copy_as_batch_major(self) -> DataView:
        return self._leading(batch_dim)

    def copy_as_time_major(self) -> DataView:
        return self._leading(self.get_time_dim_tag())

    def get_placeholder_as_batch_major(self) -> tf.Tensor:
        return self.copy_as_batch_major().placeholder

    def get_placeholder_as_time_major(self) -> tf.Tensor:
        return self.copy_as_time_major().placeholder


@dataclass(frozen=True)
class Declaration(Partial):
    """What a config makes with `Data(...)`: the description of a layer's output."""

    spelling = "Data"

    options: Mapping[str, Any]


def Data(name: str = "", **options: Any) -> Declaration:
    return Declaration(options)


Tensor = Data
