import itertools

import numpy as np
import pytest

from highbeam.scoring.metrics import formula
from highbeam.scoring.resampling import compare, estimate

RATE = formula("wer")


def draw_counts(rng, utterances, rate):
    lengths = rng.integers(3, 12, utterances)
    return np.stack([rng.binomial(lengths, rate), lengths], axis=1)


def test_the_interval_of_a_share_is_the_binomial_one():
    counts = np.stack([np.arange(4000) < 1000, np.ones(4000, int)], axis=1)
    margin = 100 * 1.96 * (0.25 * 0.75 / 4000) ** 0.5
    assert estimate(counts, RATE) == pytest.approx((25, 25 - margin, 25 + margin), abs=0.1)


def test_the_interval_is_that_of_drawing_utterances():
    rng = np.random.default_rng(0)
    counts = draw_counts(rng, 300, rng.beta(1, 4, 300))
    totals = counts[rng.integers(300, size=(5000, 300))].sum(1)
    expected = np.percentile(100 * totals[:, 0] / totals[:, 1], [2.5, 97.5])
    assert estimate(counts, RATE)[1:] == pytest.approx(expected, abs=0.25)
    assert estimate(counts[::-1], RATE) == estimate(counts, RATE)


def test_one_utterance_gives_no_interval():
    assert estimate(np.array([[1, 4]]), RATE) == (25, None, None)


@pytest.mark.parametrize("seed", range(4))
def test_the_p_value_is_that_of_trying_every_swap(seed):
    rng = np.random.default_rng(seed)
    system, baseline = draw_counts(rng, 10, 0.2), draw_counts(rng, 10, 0.35)

    def gap(swapped):
        first, second = np.where(swapped, baseline, system).sum(0), np.where(swapped, system, baseline).sum(0)
        return abs(first[0] / first[1] - second[0] / second[1])

    gaps = np.array([gap(np.array(swaps)[:, None]) for swaps in itertools.product([False, True], repeat=10)])
    assert compare(system, baseline, RATE).p_value == pytest.approx(np.mean(gaps >= gaps[0] - 1e-12), abs=0.03)


def test_pairing_finds_a_gain_that_overlapping_intervals_hide():
    baseline = draw_counts(np.random.default_rng(0), 500, 0.3)
    system = baseline.copy()
    system[np.flatnonzero(system[:, 0])[:15], 0] -= 1
    (difference, _, high), p_value = compare(system, baseline, RATE)
    assert estimate(system, RATE).ci_high > estimate(baseline, RATE).value
    assert difference == pytest.approx(-100 * 15 / baseline[:, 1].sum())
    assert high < 0
    assert p_value < 0.01
    assert compare(baseline, baseline, RATE) == ((0, 0, 0), 1)
