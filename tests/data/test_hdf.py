from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data import hdf
from highbeam.data.dataset import MemoryDataset, open_dataset
from highbeam.data.hdf import HDFDataset, write_hdf
from highbeam.errors import HighbeamError


def sequence(number, frames=3, labels=2):
    random = np.random.default_rng(number)
    return f"séq {number}", {
        "zeta": np.array(number),
        "classes": random.integers(0, 9, labels, np.int32),
        "data": random.random((frames, 2), np.float32),
    }


def written(path, sequences):
    write_hdf(path, sequences, {"classes": 9}, without_time=["zeta"])
    return path


@given(
    sizes=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 4)), min_size=1, max_size=12),
    cut=st.integers(0, 12),
    preloaded=st.sampled_from([0, 1 << 20]),
)
def test_sequences_come_back_from_any_sharding(tmp_path_factory, sizes, cut, preloaded):
    folder = tmp_path_factory.mktemp("hdf")
    sequences = [sequence(number, *size) for number, size in enumerate(sizes)]
    with mock.patch.multiple(hdf, _PRELOADED_BYTES=preloaded, _BLOCK_BYTES=24, _BLOCK_SEQUENCES=2):
        files = [written(folder / "a.hdf", sequences[:cut]), written(folder / "b.hdf", sequences[cut:])]
        dataset = open_dataset({"class": "HDFDataset", "files": files})
    assert list(zip(dataset.lengths("data"), dataset.lengths("classes"), strict=True)) == sizes
    assert dataset.lengths("zeta") is None
    with ThreadPoolExecutor(3) as threads:
        read = list(threads.map(dataset.__getitem__, range(len(dataset))))
    np.testing.assert_equal(list(zip(dataset.ids, read, strict=True)), sequences)
    assert read[0]["data"].dtype == np.float32


def test_a_chunked_file_without_targets_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf, "_PRELOADED_BYTES", 0)
    with h5py.File(tmp_path / "a.hdf", "w") as file:
        file.create_dataset("inputs", data=np.arange(5), chunks=(2,), compression="gzip")
        file["seqLengths"] = [[2, 0], [3, 0]]
        file["seqTags"] = np.array([b"a", b"bb"])
    dataset = HDFDataset(tmp_path / "a.hdf")
    assert (dataset.ids, dataset[1]["data"].tolist()) == (["a", "bb"], [2, 3, 4])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.update(version=2), "version 2"),
        (lambda file: file.pop("seqLengths"), "not in RETURNN's HDF layout"),
        (lambda file: file["seqLengths"].write_direct(np.array([[4, 2, 1]], np.int32)), "add up to 4, but it has 3"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    with h5py.File(written(tmp_path / "a.hdf", [sequence(0)]), "r+") as file:
        damage(file)
    with pytest.raises(HighbeamError, match=message):
        HDFDataset(tmp_path / "a.hdf")


def test_other_mistakes_are_named(tmp_path):
    path = written(tmp_path / "a.hdf", [sequence(0)])
    with pytest.raises(HighbeamError, match="'séq 0' occurs 2 times"):
        _ = HDFDataset([path, path]).ids
    with pytest.raises(HighbeamError, match="Did you mean 'files'"):
        open_dataset({"class": "HDFDataset", "file": path})
    with pytest.raises(HighbeamError, match=r"'b' has frames of float64\[3\]"):
        write_hdf(tmp_path / "b.hdf", [("a", {"data": np.ones((1, 2))}), ("b", {"data": np.ones((1, 3))})], {})
    assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(HighbeamError, match="cannot be read as HDF5"):
        HDFDataset(path)


def test_a_meta_dataset_joins_by_id():
    def joined(label_ids):
        datasets = {
            "x": MemoryDataset({"data": [[1], [2, 2]]}, "ab"),
            "y": MemoryDataset({"data": [[7] * 3, [8]]}, label_ids),
        }
        data_map = {"classes": ("y", "data"), "data": ("x", "data")}
        return open_dataset({"class": "MetaDataset", "datasets": datasets, "data_map": data_map})

    dataset = joined("ba")
    np.testing.assert_equal(dataset[0], {"data": [1], "classes": [8]})
    assert dataset.lengths("classes").tolist() == [1, 3]
    with pytest.raises(HighbeamError, match="'classes' has no sequence 'a'"):
        joined("bc")
