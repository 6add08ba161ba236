"""What a network is fed: the dims and dtype of each key of `extern_data`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from highbeam.batch import Stream
from highbeam.dims import Dim, batch_dim, format_dims, implicit_dim
from highbeam.errors import HighbeamError
from highbeam.layers.options import DimOption, OutType
from highbeam.tensor import Tensor


class _Description(OutType):
    same_dim_tags_as: dict[str | int, DimOption] | None = None
    available_for_inference: bool | None = None
    vocab: Any = None


@dataclass(frozen=True)
class Input:
    """One key of `extern_data`. Only the first of its dims may be dynamic."""

    key: str
    dims: tuple[Dim, ...]
    dtype: str
    sparse_dim: Dim | None

    @property
    def time_dim(self) -> Dim | None:
        return self.dims[0] if self.dims and self.dims[0].is_dynamic else None

    @property
    def labels(self) -> Dim | None:
        """What a layer with this target has as its features."""
        return self.sparse_dim or (self.dims[-1] if self.dims and not self.dims[-1].is_dynamic else None)

    def tensor(self, stream: Stream) -> Tensor:
        lengths = {self.time_dim: Tensor(stream.lengths, (batch_dim,))} if self.time_dim else {}
        return Tensor(tf.cast(stream.values, self.dtype), (batch_dim, *self.dims), lengths, self.sparse_dim).masked()

    def check(self, sequences: Sequence[Any], ids: Sequence[Any]) -> list[np.ndarray]:
        """The sequences as arrays of this input's dtype. One that does not fit is refused by its id."""
        sizes = tuple(dim.size or 0 for dim in self.dims[bool(self.time_dim) :])
        arrays = [np.asarray(sequence) for sequence in sequences]
        for index, array in enumerate(arrays):
            if array.size == 0 and self.time_dim:
                arrays[index] = np.zeros((0, *sizes), self.dtype)
            elif array.ndim != len(self.dims) or array.shape[bool(self.time_dim) :] != sizes:
                raise self._refusal(ids[index], f"expected {format_dims(self.dims)}, but found the shape {array.shape}")
            elif array.dtype.kind not in ("biuf" if "float" in self.dtype else "biu"):
                raise self._refusal(ids[index], f"expected {self.dtype} values, but found {array.dtype}")
        # One test of all values first, as this runs for every batch.
        if arrays and self._problem(np.concatenate([array.ravel() for array in arrays])):
            for name, array in zip(ids, arrays, strict=False):
                if problem := self._problem(array):
                    raise self._refusal(name, problem)
        return [array.astype(self.dtype, copy=False) for array in arrays]

    def _problem(self, values: np.ndarray) -> str | None:
        if self.sparse_dim:
            outside = values[(values < 0) | (values >= self.sparse_dim.size)]
            return f"label {outside.flat[0]} is not one of the {self.sparse_dim.size} labels" if outside.size else None
        return "it holds NaN" if np.isnan(values).any() else None

    def _refusal(self, name: Any, cause: str) -> HighbeamError:
        return HighbeamError(f"Sequence {name!r}, key {self.key!r}: {cause}.")


def parse_extern_data(extern_data: Mapping[str, Any]) -> dict[str, Input]:
    inputs = {}
    for key, options in extern_data.items():
        try:
            if not isinstance(options, Mapping):
                raise HighbeamError(f"Expected a dict such as {{'dim': 40}}, but found {options!r}.")
            inputs[key] = _parse(key, _Description.parse(options))
        except HighbeamError as error:
            raise HighbeamError(f"Key {key!r} of extern_data: {error}") from None
    return inputs


def _parse(key: str, given: _Description) -> Input:
    sparse_dim = given.sparse_dim
    if given.sparse and not sparse_dim:
        if not given.dim:
            raise HighbeamError("Sparse data needs 'dim', the number of labels.")
        sparse_dim = implicit_dim(f"{key}:labels", given.dim)

    if given.dims is not None:
        dims = [dim for dim in given.dims if dim != batch_dim]
    elif given.shape is None and not (sparse_dim or given.dim):
        raise HighbeamError("Give 'dim', 'shape' or 'dims'.")
    else:
        shape = given.shape if given.shape is not None else (None,) if sparse_dim else (None, given.dim)
        dims = [implicit_dim(f"{key}:axis{index}", size, "spatial") for index, size in enumerate(shape)]
        if shape and shape[0] is None:
            dims[0] = implicit_dim(f"{key}:time", None, "spatial")
        if shape and shape[-1] is not None and not sparse_dim:
            dims[-1] = implicit_dim(f"{key}:feature", shape[-1])
    for axis, dim in (given.same_dim_tags_as or {}).items():
        place = {"t": 0, "f": len(dims) - 1}.get(axis.lower()) if isinstance(axis, str) else axis - 1
        if place is None or not 0 <= place < len(dims) or dims[place].size != dim.size:
            raise HighbeamError(f"'same_dim_tags_as' cannot make axis {axis!r} of {format_dims(dims)} the dim {dim}.")
        dims[place] = dim

    if any(dim.is_dynamic for dim in dims[1:]):
        raise HighbeamError(f"Only the first axis may vary in length, but the dims are {format_dims(dims)}.")
    result = Input(key, tuple(dims), given.dtype or ("int32" if sparse_dim else "float32"), sparse_dim)
    if given.dim and result.labels and result.labels.size != given.dim:
        raise HighbeamError(f"'dim' is {given.dim}, but the other options give {result.labels}.")
    return result
