"""What training and search read: numbered sequences, each with an id and one array per key."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from highbeam.data.hdf import INPUT_KEY, HDFDataset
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


class JoinedDataset:
    """Keys from several datasets, matched by id: `{key: (dataset, its key)}`. `ids` selects and orders sequences."""

    def __init__(self, sources: Mapping[str, tuple[Dataset, str]], ids: Sequence[str]) -> None:
        self.ids = ids
        self.keys = tuple(sources)
        self._sources = sources
        self._positions: dict[Dataset, Sequence[int]] = {}
        for key, (dataset, inner_key) in sources.items():
            if inner_key not in dataset.keys:
                raise HighbeamError(
                    f"The dataset for {key!r} has no key {inner_key!r}. {suggest(inner_key, dataset.keys)}"
                )
            if dataset not in self._positions:
                self._positions[dataset] = _positions(ids, dataset.ids, key)

    def __len__(self) -> int:
        return len(self.ids)

    def lengths(self, key: str) -> np.ndarray | None:
        dataset, inner_key = self._sources[key]
        lengths = dataset.lengths(inner_key)
        return None if lengths is None else lengths[np.asarray(self._positions[dataset], np.int64)]

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        read = {dataset: dataset[positions[index]] for dataset, positions in self._positions.items()}
        return {key: read[dataset][inner_key] for key, (dataset, inner_key) in self._sources.items()}


def _positions(wanted: Sequence[str], available: Sequence[str], key: str) -> Sequence[int]:
    if wanted == available:
        return range(len(wanted))
    positions = {name: position for position, name in enumerate(available)}
    try:
        return [positions[name] for name in wanted]
    except KeyError as error:
        raise HighbeamError(f"The dataset for {key!r} has no sequence {error}.") from None


def join_datasets(
    datasets: Mapping[str, Dataset], data_map: Mapping[str, Sequence[str]], leader: str | None = None
) -> JoinedDataset:
    """RETURNN's MetaDataset. The sequences are those of `leader`, by default the dataset that supplies `data`."""
    if not data_map:
        raise HighbeamError("MetaDataset needs a 'data_map' from each key to (dataset name, its key).")
    leader = leader or data_map.get(INPUT_KEY, next(iter(data_map.values())))[0]
    for name in (leader, *(name for name, _ in data_map.values())):
        if name not in datasets:
            raise HighbeamError(f"MetaDataset has no dataset {name!r}. {suggest(name, datasets)}")
    sources = {key: (datasets[name], inner_key) for key, (name, inner_key) in data_map.items()}
    return JoinedDataset(sources, datasets[leader].ids)


_OPTIONS = {"HDFDataset": ("files",), "MetaDataset": ("datasets", "data_map", "seq_order_control_dataset")}


def open_dataset(spec: Dataset | Mapping[str, Any]) -> Dataset:
    """Open `{"class": "HDFDataset", "files": [...]}` or a MetaDataset of those. A dataset is returned as it is."""
    if not isinstance(spec, Mapping):
        if not hasattr(spec, "lengths"):
            raise HighbeamError(f"Expected a dataset such as {{'class': 'HDFDataset', 'files': [...]}}, not {spec!r}.")
        return spec
    name = spec.get("class")
    if name not in _OPTIONS:
        raise HighbeamError(f"Unknown dataset class {name!r}. {suggest(name, _OPTIONS)}")
    valid = ("class", *_OPTIONS[name], *ORDER_OPTIONS)
    for option in spec:
        if option not in valid:
            raise HighbeamError(f"{name} has no option {option!r}. {suggest(option, valid)}")
    if name == "HDFDataset":
        return HDFDataset(spec.get("files", ()))
    parts = {part: open_dataset(inner) for part, inner in spec.get("datasets", {}).items()}
    return join_datasets(parts, spec.get("data_map", {}), spec.get("seq_order_control_dataset"))
