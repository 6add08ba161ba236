import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data.batching import BatchLimits, Costs, choose_shapes, plan_inference, prefetch

pairs = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 40)), min_size=1, max_size=200)


@given(pairs, st.integers(1, 20), st.integers(1, 900), st.sampled_from([1e-6, 1e-2, 10.0]), st.integers(1, 5))
def test_every_sequence_is_in_one_batch_that_fits_it(pairs, max_seqs, batch_size, seconds, max_shapes):
    lengths = dict(zip(("data", "classes"), np.array(pairs).T, strict=True))
    plan = plan_inference(lengths, len(pairs), BatchLimits(max_seqs, batch_size), Costs(seconds, 8, max_shapes))
    assert sorted(np.concatenate([batch.indices for batch in plan])) == list(range(len(pairs)))
    assert len({repr(batch.shape) for batch in plan}) <= max_shapes
    for (rows, frames), indices in plan:
        assert 1 <= len(indices) <= rows <= max_seqs
        for key, values in lengths.items():
            assert values[indices].max() <= frames[key]
            assert rows == 1 or rows * frames[key] <= batch_size


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12), st.sampled_from([0.01, 0.1, 1.0]), st.integers(1, 4))
def test_shapes_cost_as_little_as_the_best_found_by_brute_force(values, seconds, max_shapes):
    def cost(bounds):
        return 8 * len(bounds) + seconds * sum(min(bound for bound in bounds if bound >= value) for value in values)

    inner = sorted(set(values))[:-1]
    best = min(cost([*some, max(values)]) for n in range(max_shapes) for some in itertools.combinations(inner, n))
    buckets = choose_shapes({"data": np.array(values)}, len(values), BatchLimits(4), Costs(seconds, 8, max_shapes))
    assert cost([shape.frames["data"] for shape in buckets.shapes]) == pytest.approx(best)


def test_more_work_pays_for_more_shapes():
    lengths = {"data": np.random.default_rng(0).integers(100, 2000, 5000)}
    counts = [len(choose_shapes(lengths, 5000, BatchLimits(32), Costs(cost)).shapes) for cost in (1e-7, 3e-5, 1)]
    assert counts[0] == 1 < counts[1] < counts[2] == 8


def test_one_outlier_does_not_stretch_the_other_batches():
    lengths = {"data": np.array([10] * 50_000 + [5000])}
    shapes = choose_shapes(lengths, 50_001, BatchLimits(100), Costs()).shapes
    assert shapes == [(100, {"data": 10}), (1, {"data": 5000})]


def test_shapes_alternate_through_a_shuffled_epoch_and_batches_are_evenly_filled():
    lengths = {"data": np.array([5, 500] * 101)}
    buckets = choose_shapes(lengths, 202, BatchLimits(10), Costs(1.0))
    plan = buckets.batches(np.random.default_rng(0).permutation(202))
    assert {len(batch.indices) for batch in plan} == {9, 10}
    assert {batch.shape.frames["data"] for batch in plan[:4]} == {5, 500}


def test_data_without_a_time_axis_or_without_sequences():
    assert [len(batch.indices) for batch in plan_inference({}, 6, BatchLimits(4), Costs())] == [3, 3]
    assert plan_inference({"data": np.zeros(0, int)}, 0, BatchLimits(4), Costs()) == []


def test_prefetch_works_ahead_but_not_far():
    loaded, third = [], threading.Event()

    def load(item):
        loaded.append(item)
        if item == 2:
            third.set()
        return -item

    results = prefetch(load, itertools.count(), ahead=2)
    assert next(results) == 0
    assert third.wait(30)
    results.close()
    assert loaded == [0, 1, 2]


def test_prefetch_raises_an_error_in_its_turn():
    results = prefetch(lambda item: 6 // item, [3, 2, 0, 1])
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)
