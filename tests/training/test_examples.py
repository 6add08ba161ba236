import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data.dataset import MemoryDataset
from highbeam.errors import HighbeamError
from highbeam.training.feed import Consumer, Feed
from highbeam.training.options import TrainOptions


def feed(dataset, training=True, keys=None, **settings):
    options = TrainOptions.from_settings({"train": dataset, "max_seqs": 4, "learning_rate": 1, **settings})
    return Feed(dataset, options, Consumer(keys or dataset.keys, lambda arrays, ids: arrays, 10**10, 1), training)


def rows(feed, epoch=1, key="data"):
    """Each row's id and its frames without padding."""
    return [
        (name, batch.streams[key].values[row, : batch.streams[key].lengths[row]].tolist())
        for batch, ids in feed.load(feed.plan(epoch))
        for row, name in enumerate(ids)
    ]


def counting(lengths, **more):
    return MemoryDataset({"data": [np.arange(length) for length in lengths], **more})


@given(st.lists(st.integers(0, 30), min_size=5, max_size=40), st.integers(1, 5), st.integers(0, 2))
def test_the_sub_epochs_of_a_pass_hold_every_sequence_once(lengths, parts, full_pass):
    dataset = counting(lengths)
    dataset.partition_epoch = parts
    epochs = [rows(feed(dataset), full_pass * parts + part + 1) for part in range(parts)]
    assert sorted(itertools.chain(*epochs)) == sorted(zip(dataset.ids, (list(range(n)) for n in lengths), strict=True))
    assert np.ptp([len(epoch) for epoch in epochs]) <= 1


def test_a_dataset_can_filter_the_epochs_that_are_trained_on():
    dataset = counting([1, 2, 3, 4])
    dataset.filter_epoch = lambda epoch, indices: indices[indices < epoch]
    assert sorted(name for name, _ in rows(feed(dataset), epoch=2)) == ["seq-0", "seq-1"]
    assert len(rows(feed(dataset, training=False), epoch=2)) == 4


def test_the_order_follows_from_seed_and_epoch():
    dataset = counting([3] * 30)
    first = rows(feed(dataset))
    assert first == rows(feed(dataset))
    assert first != rows(feed(dataset), epoch=2)
    assert first != rows(feed(dataset, random_seed=2))


@pytest.mark.parametrize(
    ("order", "lengths"),
    [("default", [2, 9, 1, 5]), ("reverse", [5, 1, 9, 2]), ("sorted", [1, 2, 5, 9]), ("sorted_reverse", [9, 5, 2, 1])],
)
def test_fixed_orders(order, lengths):
    assert [
        len(frames) for _, frames in rows(feed(counting([2, 9, 1, 5]), batching=order, max_batch_shapes=1))
    ] == lengths


def test_length_limits_apply_to_training_only_and_are_reported():
    dataset = counting([1, 2, 3, 4], classes=[np.zeros(n) for n in (1, 9, 1, 1)])
    limits = {"min_seq_length": {"data": 2}, "max_seq_length": {"classes": 8}, "keys": ["data"]}
    assert sorted(name for name, _ in rows(feed(dataset, **limits))) == ["seq-2", "seq-3"]
    assert "2 more are left out" in feed(dataset, **limits).describe()
    assert len(rows(feed(dataset, training=False, **limits))) == 4


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(1, 9), st.integers(1, 9))
def test_chunks_are_slices_at_every_step(lengths, size, step):
    expected = [(f"seq-{i}", list(range(n))[t : t + size]) for i, n in enumerate(lengths) for t in range(0, n, step)]
    assert sorted(rows(feed(counting(lengths), chunking=f"{size}:{step}"))) == sorted(expected)


def test_chunks_of_different_frame_rates_stay_aligned():
    dataset = counting([7], classes=[np.arange(4)], speaker=[np.array([5])])
    chunked = feed(dataset, chunking={"data": 4, "classes": 2}, max_batch_shapes=1)
    assert [frames for _, frames in rows(chunked)] == [[0, 1, 2, 3], [4, 5, 6]]
    assert [frames for _, frames in rows(chunked, key="classes")] == [[0, 1], [2, 3]]
    assert [frames for _, frames in rows(chunked, key="speaker")] == [[5], [5]]
    with pytest.raises(HighbeamError, match=r"cannot align the 4 frames of 'classes' with the 7 of 'data' in .*seq-0"):
        feed(dataset, chunking="4")
    with pytest.raises(HighbeamError, match="chunking leaves out 'classes'"):
        feed(dataset, chunking={"data": 4})
