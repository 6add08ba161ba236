"""Sequences in HDF5, in RETURNN's layout: each key's arrays are joined along time, beside a table of lengths.

The key `data` is stored as `inputs`, any other as `targets/data/<key>`. `seqLengths` has a column for the inputs,
then one per target key in sorted order.
"""

import math
import os
import tempfile
import weakref
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import accumulate
from typing import IO

import h5py
import numpy as np

from highbeam.data.formats import Format
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath, atomic_path

HDF_FORMAT = Format("hdf", 1)
INPUT_KEY = "data"

_BLOCK_BYTES = 1 << 21
_BLOCK_SEQUENCES = 1 << 12
_PRELOADED_BYTES = 1 << 24  # per dataset: smaller ones are read once and kept


class HDFDataset:
    """The sequences of one or more files, ours or RETURNN's. Safe to read from several threads."""

    def __init__(self, files: Sequence[StrPath] | StrPath) -> None:
        paths = [files] if isinstance(files, str | os.PathLike) else list(files)
        if not paths:
            raise HighbeamError("HDFDataset needs at least one file in 'files'.")
        opened = [_File(path, _PRELOADED_BYTES // len(paths)) for path in paths]
        self._files = [file for file in opened if file.count]
        if not self._files:
            raise HighbeamError(f"{', '.join(map(str, paths))}: there are no sequences.")
        self._starts = [0, *accumulate(file.count for file in self._files)]
        first = self._files[0]
        for file in self._files[1:]:
            if file.types != first.types:
                raise HighbeamError(f"{file.path} holds {file.types}, but {first.path} holds {first.types}.")
        self.keys = tuple(first.types)

    @cached_property
    def ids(self) -> list[str]:
        ids = [name for file in self._files for name in file.read_ids()]
        if len(set(ids)) < len(ids):
            [(name, count)] = Counter(ids).most_common(1)
            holders = [str(file.path) for file in self._files if name in file.read_ids()]
            raise HighbeamError(f"The id {name!r} occurs {count} times in {', '.join(holders)}.")
        return ids

    def __len__(self) -> int:
        return self._starts[-1]

    def lengths(self, key: str) -> np.ndarray | None:
        if key not in self.keys:
            raise HighbeamError(f"{self._files[0].path} has no key {key!r}. {suggest(key, self.keys)}")
        if key in self._files[0].without_time:
            return None
        return np.concatenate([np.diff(file.offsets[key]) for file in self._files]).astype(np.int32)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        if not 0 <= index < self._starts[-1]:
            raise IndexError(index)
        number = bisect_right(self._starts, index) - 1
        return self._files[number].read(index - self._starts[number])


class _File:
    def __init__(self, path: StrPath, preloaded_bytes: int) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            with self._open() as file:
                self._read_layout(file, preloaded_bytes)
        except OSError as error:
            raise HighbeamError(f"{path}: cannot be read as HDF5 ({error.strerror or error}).") from None
        except KeyError as error:
            raise HighbeamError(f"{path}: not in RETURNN's HDF layout: {error.args[0]}.") from None

    def _open(self) -> h5py.File:
        # Cluster file systems often refuse locks, and finished files need none.
        return h5py.File(self.path, "r", locking=False)

    @cached_property
    def _kept_open(self) -> h5py.File:
        return self._open()

    def _read_layout(self, file: h5py.File, preloaded_bytes: int) -> None:
        if "format" in file.attrs:
            HDF_FORMAT.check(file.attrs, self.path)
        self.count = len(file["seqTags"])
        if not self.count:  # a corpus may have fewer utterances than shards
            return
        self.without_time = frozenset(file.attrs.get("without_time", ()))
        stored = {INPUT_KEY: file["inputs"]} if "inputs" in file else {}
        stored.update(sorted(file.get("targets/data", {}).items()))
        lengths = file["seqLengths"][...]
        if lengths.ndim == 1:
            lengths = np.repeat(lengths[:, None], len(stored), axis=1)
        if not stored or lengths.shape[1] < len(stored) or len(lengths) != self.count:
            raise HighbeamError(f"{self.path}: seqLengths {lengths.shape} does not fit seqTags and {list(stored)}.")

        preload = sum(data.nbytes for data in stored.values()) <= preloaded_bytes
        self.types = {key: f"{data.dtype}{list(data.shape[1:])}" for key, data in stored.items()}
        self.offsets = {}
        self._streams = []
        for column, (key, data) in enumerate(stored.items()):
            offsets = self.offsets[key] = np.concatenate([[0], np.cumsum(lengths[:, column], dtype=np.int64)])
            if offsets[-1] != len(data) or lengths[:, column].min(initial=0) < 0:
                raise HighbeamError(
                    f"{self.path}: the lengths of {key!r} add up to {offsets[-1]}, but it has {len(data)} frames."
                )
            self._streams.append((key, offsets.data, self._reader(data, preload)))

    def _reader(self, data: h5py.Dataset, preload: bool) -> Callable[[slice], np.ndarray]:
        if preload:
            whole = data[...]
            whole.flags.writeable = False
            return whole.__getitem__
        position = data.id.get_offset()
        if position is None or data.dtype.hasobject:  # chunked, as RETURNN's SimpleHDFWriter leaves it
            return self._kept_open[data.name].__getitem__

        # A plain read is several times faster than h5py, and unlike a memory map it leaves nothing resident.
        descriptor, dtype, frame_shape = self._descriptor, data.dtype, data.shape[1:]
        frame_bytes = dtype.itemsize * math.prod(frame_shape)

        def read(frames: slice) -> np.ndarray:
            count = frames.stop - frames.start
            raw = os.pread(descriptor, count * frame_bytes, position + frames.start * frame_bytes)
            return np.ndarray((count, *frame_shape), dtype, raw)

        return read

    def read(self, index: int) -> dict[str, np.ndarray]:
        arrays = {key: read(slice(offsets[index], offsets[index + 1])) for key, offsets, read in self._streams}
        for key in self.without_time:
            arrays[key] = arrays[key][0, ...]
        return arrays

    def read_ids(self) -> list[str]:
        with self._open() as file:
            return file["seqTags"].asstr("utf-8")[...].tolist()


def stored_labels(path: StrPath, key: str) -> list[str]:
    """The names of a target key's labels, or their numbers if the file has no names."""
    HDFDataset(path).lengths(key)  # refuses another layout or key
    with h5py.File(path, "r", locking=False) as file:
        size = int(np.ravel(file["targets/size"].attrs[key])[0])
        names = file.get(f"targets/labels/{key}", ())
        return names.asstr("utf-8")[...].tolist() if len(names) == size else list(map(str, range(size)))


def write_hdf(
    path: StrPath,
    sequences: Iterable[tuple[str, Mapping[str, np.ndarray]]],
    label_counts: Mapping[str, int],
    without_time: Sequence[str] = (),
) -> int:
    """Write `(id, {key: array})` pairs atomically, in constant memory, and return their number.

    `label_counts` has the number of labels of each sparse key.
    """
    with atomic_path(path) as draft, h5py.File(draft, "w", locking=False) as file, ExitStack() as open_files:

        def new_spool(key: str, like: np.ndarray) -> _Spool:
            return _Spool(key, like, open_files.enter_context(tempfile.TemporaryFile(dir=draft.parent)))

        ids = file.create_dataset("seqTags", (0,), h5py.string_dtype(), maxshape=(None,), chunks=(1024,))
        pending_ids: list[str] = []
        spools: dict[str, _Spool] = {}
        for name, arrays in sequences:
            if without_time:
                arrays = {key: value[None] if key in without_time else value for key, value in arrays.items()}
            if not spools:
                spools = {key: new_spool(key, arrays[key]) for key in sorted(arrays, key=_column_order)}
            if arrays.keys() != spools.keys():
                raise HighbeamError(f"Sequence {name!r} has the keys {list(arrays)}, but the first has {list(spools)}.")
            for key, spool in spools.items():
                spool.append(name, arrays[key])
            pending_ids.append(name)
            if len(pending_ids) == _BLOCK_SEQUENCES:
                _move_ids(pending_ids, ids)
        _move_ids(pending_ids, ids)
        if spools:
            _write_layout(file, spools, label_counts)
        file.attrs.update(HDF_FORMAT.header, without_time=np.array(without_time, h5py.string_dtype()))
        return len(ids)


class _Spool:
    """Collects one key's frames on disk: HDF5 stores an array in one piece only if it knows the size beforehand."""

    def __init__(self, key: str, like: np.ndarray, file: IO[bytes]) -> None:
        self.key = key
        self.dtype = like.dtype
        self.frame_shape = like.shape[1:]
        self.lengths = array("i")
        self._file = file

    def append(self, name: str, frames: np.ndarray) -> None:
        if frames.dtype != self.dtype or frames.shape[1:] != self.frame_shape:
            raise HighbeamError(
                f"Sequence {name!r} has frames of {frames.dtype}{list(frames.shape[1:])} in {self.key!r}, "
                f"but the first has {self.dtype}{list(self.frame_shape)}."
            )
        self.lengths.append(len(frames))
        self._file.write(frames.tobytes())

    def copy_to(self, file: h5py.File, name: str) -> None:
        data = file.create_dataset(name, (sum(self.lengths), *self.frame_shape), self.dtype)
        frame_bytes = self.dtype.itemsize * math.prod(self.frame_shape)
        step = max(1, _BLOCK_BYTES // frame_bytes)
        self._file.seek(0)
        for start in range(0, len(data), step):
            block = np.frombuffer(self._file.read(step * frame_bytes), self.dtype)
            data[start : start + step] = block.reshape(-1, *self.frame_shape)


def _column_order(key: str) -> tuple[bool, str]:
    return key != INPUT_KEY, key


def _move_ids(pending: list[str], ids: h5py.Dataset) -> None:
    if pending:
        ids.resize(len(ids) + len(pending), axis=0)
        ids[-len(pending) :] = pending
        pending.clear()


def _write_layout(file: h5py.File, spools: Mapping[str, _Spool], label_counts: Mapping[str, int]) -> None:
    sizes = file.create_group("targets/size")
    file.create_group("targets/data")
    file.create_group("targets/labels")
    for key, spool in spools.items():
        size = label_counts.get(key, spool.frame_shape[-1] if spool.frame_shape else 1)
        if key == INPUT_KEY:
            spool.copy_to(file, "inputs")
            file.attrs["inputPattSize"] = size
        else:
            spool.copy_to(file, f"targets/data/{key}")
            sizes.attrs[key] = [size, 1 + len(spool.frame_shape)]
    file["seqLengths"] = np.stack([np.frombuffer(spool.lengths, np.int32) for spool in spools.values()], axis=1)
