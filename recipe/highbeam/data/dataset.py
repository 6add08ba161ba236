"""What training and search read: numbered sequences, each with an id and one array per key."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from highbeam.data.hdf import HDFDataset
from highbeam.errors import HighbeamError, suggest

# Options that RETURNN sets on a dataset, although they concern the order of batches and not the data.
ORDER_OPTIONS = ("partition_epoch", "seq_ordering")


@runtime_checkable
class Dataset(Protocol):
    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def keys(self) -> Sequence[str]: ...

    def __len__(self) -> int: ...

    def lengths(self, key: str) -> np.ndarray | None:
        """The length of every sequence, known without reading the data. None if `key` has no time axis."""

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        """The arrays of one sequence. They may be read-only."""


class MemoryDataset:
    """Sequences given as `{key: [one array per sequence]}`. Scalars, and keys in `without_time`, have no time axis."""

    def __init__(
        self, sequences: Mapping[str, Sequence[Any]], ids: Sequence[str] | None = None, without_time: Sequence[str] = ()
    ) -> None:
        self._arrays = {key: [np.asarray(array) for array in arrays] for key, arrays in sequences.items()}
        self._without_time = without_time
        self.keys = tuple(sequences)
        self.ids = [f"seq-{index}" for index in range(len(sequences[self.keys[0]]))] if ids is None else list(ids)
        for key, arrays in self._arrays.items():
            if len(arrays) != len(self.ids):
                raise HighbeamError(f"The dataset has {len(self.ids)} sequences, but {key!r} has {len(arrays)}.")

    def __len__(self) -> int:
        return len(self.ids)

    def lengths(self, key: str) -> np.ndarray | None:
        arrays = self._arrays[key]
        if key in self._without_time or (arrays and arrays[0].ndim == 0):
            return None
        return np.array([len(array) for array in arrays], np.int32)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {key: arrays[index] for key, arrays in self._arrays.items()}


def open_dataset(spec: Dataset | Mapping[str, Any]) -> Dataset:
    """Open `{"class": "HDFDataset", "files": [...]}`. A dataset is returned as it is."""
    if not isinstance(spec, Mapping):
        if isinstance(spec, type) or not hasattr(spec, "lengths"):
            raise HighbeamError(f"Expected a dataset such as {{'class': 'HDFDataset', 'files': [...]}}, not {spec!r}.")
        return spec
    if spec.get("class") != "HDFDataset":
        raise HighbeamError(
            f"Unknown dataset class {spec.get('class')!r}. {suggest(spec.get('class'), ['HDFDataset'])}"
        )
    valid = ("class", "files", *ORDER_OPTIONS)
    for option in spec:
        if option not in valid:
            raise HighbeamError(f"HDFDataset has no option {option!r}. {suggest(option, valid)}")
    return HDFDataset(spec.get("files", ()))
