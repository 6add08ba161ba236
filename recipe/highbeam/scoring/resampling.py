"""Confidence intervals by the bootstrap, and a paired test by approximate randomisation.

Utterances with the same counts are interchangeable, so only how many of each kind are drawn matters. That is quicker
than drawing utterances, and makes the result independent of their order.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from highbeam.scoring.metrics import Formula

RESAMPLES = 2000
CONFIDENCE = 0.95

_SEED = 0
_DRAWS_AT_ONCE = 2_000_000


class Estimate(NamedTuple):
    """A value with its confidence interval. None stands for undefined."""

    value: float | None
    ci_low: float | None
    ci_high: float | None


class Comparison(NamedTuple):
    difference: Estimate  # the system's value minus the baseline's
    p_value: float | None  # two-sided


def point_value(counts: np.ndarray, formula: Formula) -> float | None:
    value = float(formula(counts.sum(0, keepdims=True))[0])
    return value if np.isfinite(value) else None


def estimate(counts: np.ndarray, formula: Formula) -> Estimate:
    """The metric over all utterances, with a percentile interval from resampling them."""
    value = point_value(counts, formula)
    if value is None or len(counts) < 2:
        return Estimate(value, None, None)
    kinds, sizes = np.unique(counts, axis=0, return_counts=True)
    random = np.random.default_rng(_SEED)
    values = formula(_totals(kinds, lambda samples: random.multinomial(len(counts), sizes / len(counts), samples)))
    low, high = np.quantile(values[np.isfinite(values)], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(value, float(low), float(high))


def compare(system: np.ndarray, baseline: np.ndarray, formula: Formula) -> Comparison:
    """Compare two systems by their counts on the same utterances.

    The p-value is how often the difference is at least as large if each utterance's two results swap places at random.
    """

    def difference(totals: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(totals, 2)
        with np.errstate(invalid="ignore"):
            return formula(first) - formula(second)

    both = np.hstack([system, baseline])
    observed = estimate(both, difference)
    if observed.value is None:
        return Comparison(observed, None)
    kinds, sizes = np.unique(baseline - system, axis=0, return_counts=True)
    random = np.random.default_rng(_SEED)
    swapped = _totals(kinds, lambda samples: random.binomial(sizes, 0.5, (samples, len(sizes))))
    by_chance = difference(both.sum(0) + np.hstack([swapped, -swapped]))
    as_large = int(np.sum(np.abs(by_chance) >= abs(observed.value) - 1e-9))
    return Comparison(observed, (as_large + 1) / (RESAMPLES + 1))


def _totals(kinds: np.ndarray, draw: Callable[[int], np.ndarray]) -> np.ndarray:
    """Summed counts of each resample, where `draw(samples)` says how often each kind of utterance occurs in them."""
    step = max(1, _DRAWS_AT_ONCE // len(kinds))
    counts = kinds.astype(np.float64)
    return np.concatenate([draw(min(step, RESAMPLES - done)) @ counts for done in range(0, RESAMPLES, step)])
