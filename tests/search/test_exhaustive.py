"""With a beam that holds everything, search equals enumeration under each scoring mode."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from highbeam.search import SearchOptions, beam_search, hypotheses
from tests.search.toy import (
    SOURCE,
    Toy,
    assert_ranked_like,
    attention_of,
    compiled,
    row_of,
    sequences,
    step_scores,
    toy_memory,
)

STEPS = 4
LIMITS = np.array([4, 3, 1, 4], np.int32)
SOURCE_LENGTHS = np.array([SOURCE, 2, 1, 3], np.int32)
WIDE = SearchOptions(32, keep_final_state=False)
PLAIN = replace(WIDE, length_normalization=False)


def lingvo_score(raw, length, received, a, b, r):
    return raw / ((length + 5) / 5) ** a + b * r * np.log(np.clip(received / r, 0.001, 0.5)).sum()


def lingvo_options(a, b, r, **more):
    return replace(PLAIN, length_penalty=a, coverage_penalty=b, target_seq_length_ratio=r, **more)


# name: (options from three run-time scales, the score by its formula)
MODES = {
    "normalised": (
        lambda a, b, r: replace(WIDE, length_normalization_exponent=a, length_reward=b),
        lambda raw, length, received, a, b, r: raw / length**a + b * length,
    ),
    "raw": (lambda a, b, r: PLAIN, lambda raw, *_: raw),
    "lingvo together": (lingvo_options, lingvo_score),
    "lingvo apart": (functools.partial(lingvo_options, separate_finished=True), lingvo_score),
}


@functools.cache
def program(mode):
    limits = {"max_lengths": LIMITS, "max_steps": STEPS, "source_lengths": SOURCE_LENGTHS}
    return compiled(lambda memory, scales: beam_search(Toy(), memory, MODES[mode][0](*scales), **limits))


@pytest.mark.parametrize(
    "mode", ["normalised", *(pytest.param(mode, marks=pytest.mark.slow) for mode in list(MODES)[1:])]
)
@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), a=st.floats(0, 2), b=st.floats(0, 1), r=st.floats(0.5, 2))
def test_wide_beam_equals_enumeration(mode, seed, a, b, r):
    memory = toy_memory(seed, len(LIMITS))
    result = program(mode)(memory, [np.array(scale, np.float32) for scale in (a, b, r)])
    for row, found in enumerate(hypotheses(result)):
        weights, expected = row_of(memory, row), {}
        paths = [[*labels, 0] for labels in sequences([1, 2], range(LIMITS[row]))]
        if mode != "lingvo apart":
            paths += sequences([1, 2], [LIMITS[row]])
        for path in paths:
            received = attention_of(weights, path).sum(0)[: SOURCE_LENGTHS[row]]
            score = MODES[mode][1](sum(step_scores(weights, path)), len(path), received, a, b, r)
            expected[tuple(filter(None, path))] = score
        assert_ranked_like(found, expected)
        assert all(each.finished == (len(each.labels) < LIMITS[row]) for each in found)


@pytest.mark.slow
def test_without_an_end_label_all_sequences_of_the_given_length_finish():
    options = replace(PLAIN, end_label=None, ends_at_limit=True)
    memory, limits = toy_memory(5, 3), np.array([3, 0, 2], np.int32)
    result = compiled(lambda memory: beam_search(Toy(), memory, options, max_lengths=limits, max_steps=3))(memory)
    for row, found in enumerate(hypotheses(result)):
        weights = row_of(memory, row)
        assert_ranked_like(found, {tuple(s): sum(step_scores(weights, s)) for s in sequences(range(3), [limits[row]])})
        assert all(each.finished for each in found)
