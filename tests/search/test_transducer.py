import functools
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from highbeam.batch import Stream
from highbeam.search import Fusion, SearchOptions, Term, hypotheses, transducer_search
from tests.search.toy import (
    HIDDEN,
    Toy,
    assert_ranked_like,
    compiled,
    hidden_after,
    log_softmax,
    row_of,
    step_scores,
    toy_memory,
)

BLANK = 0
LENGTHS, MAX_LENGTHS = np.array([3, 1, 0, 2], np.int32), np.array([2, 2, 2, 1], np.int32)


class ToyTransducer:
    label_count = 3

    def __init__(self, weights):
        self.weights = weights

    def initial_state(self, batch, beam_size):
        return tf.broadcast_to(self.weights["start"], [batch, beam_size, HIDDEN])

    def predict(self, state, labels):
        return tf.tanh(state @ self.weights["loop"] + tf.gather(self.weights["embed"], labels))

    def join(self, frames, state):
        return tf.nn.log_softmax(tf.tanh(frames + state) @ self.weights["out"])


def example(seed, lengths=LENGTHS):
    frames = np.random.default_rng(seed).normal(size=[len(lengths), max(lengths), HIDDEN]).astype(np.float32)
    frames[np.arange(max(lengths)) >= lengths[:, None]] = np.nan
    return row_of(toy_memory(seed, 1), 0), Stream(frames, lengths)


def joined(weights, frame, labels):
    return log_softmax(np.tanh(frame + hidden_after(weights, labels)) @ weights["out"])


def alignments(weights, frames, most, monotonic, t=0, labels=(), times=(), score=0.0):
    """(score, labels, their frames) of every path through the lattice."""
    if t == len(frames):
        yield score, labels, times
        return
    log_probs, follow = (
        joined(weights, frames[t], labels),
        functools.partial(alignments, weights, frames, most, monotonic),
    )
    yield from follow(t + 1, labels, times, score + log_probs[BLANK])
    for label in (1, 2) if len(labels) < most else ():
        yield from follow(t + monotonic, (*labels, label), (*times, t), score + log_probs[label])


def sums(paths):
    scores = defaultdict(list)
    for score, labels, _ in paths:
        scores[labels].append(score)
    return {labels: np.logaddexp.reduce(each) for labels, each in scores.items()}


def search(weights, encoded, options, **more):
    return transducer_search(ToyTransducer(weights), encoded, options, max_labels=2, max_lengths=MAX_LENGTHS, **more)


@functools.cache
def merging_program(monotonic):
    return compiled(lambda *inputs: search(*inputs, SearchOptions.with_blank(12, BLANK), monotonic=monotonic))


@pytest.mark.parametrize("monotonic", [False, pytest.param(True, marks=pytest.mark.slow)])
@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_merged_scores_are_sums_over_alignments(monotonic, seed):
    weights, encoded = example(seed)
    for row, found in enumerate(hypotheses(merging_program(monotonic)(weights, encoded))):
        paths = alignments(weights, encoded.values[row, : LENGTHS[row]], MAX_LENGTHS[row], monotonic)
        assert_ranked_like(found, sums(paths))
        assert all(each.finished == (LENGTHS[row] > 0) for each in found)


def test_unmerged_search_lists_each_alignment_with_its_frames():
    weights, encoded = example(1)
    result = search(weights, encoded, SearchOptions.with_blank(40, BLANK, merge_paths=False), allow_empty=False)
    for row in (0, 1, 3):
        paths = sorted(alignments(weights, encoded.values[row, : LENGTHS[row]], MAX_LENGTHS[row], False), reverse=True)
        found = [
            (pytest.approx(each.score, abs=1e-4), tuple(each.labels), tuple(frames[: len(each.labels)]))
            for each, frames in zip(hypotheses(result)[row], result.frames[row].numpy(), strict=False)
        ]
        assert found == [path for path in paths if path[1]]


@pytest.mark.slow
def test_fusion_adds_an_external_and_subtracts_an_internal_language_model():
    weights, encoded = example(2)
    memory = {"external": toy_memory(3, 4), "internal": toy_memory(4, 4)}
    lm = Fusion(Term(Toy(), 0.5, "external"), Term(Toy(), -0.2, "internal"))
    options = SearchOptions.with_blank(12, BLANK, length_reward=0.4)
    result = compiled(lambda *inputs: search(*inputs[:2], options, lm=lm, lm_memory=inputs[2]))(
        weights, encoded, memory
    )
    for row in (0, 1, 3):
        expected = sums(alignments(weights, encoded.values[row, : LENGTHS[row]], MAX_LENGTHS[row], False))
        for labels in expected:
            external, internal = (sum(step_scores(row_of(each, row), [*labels, 0])) for each in memory.values())
            expected[labels] += 0.5 * external - 0.2 * internal + 0.4 * len(labels)
        assert_ranked_like(hypotheses(result)[row], expected)


def test_a_beam_of_one_is_greedy():
    weights, encoded = example(5, np.array([7, 4], np.int32))
    result = transducer_search(ToyTransducer(weights), encoded, SearchOptions.with_blank(1, BLANK))
    for frames, length, [found] in zip(*encoded, hypotheses(result), strict=True):
        labels = []
        for frame in frames[:length]:
            while len(labels) < length and (label := joined(weights, frame, labels).argmax()) != BLANK:
                labels.append(label)
        assert found.labels == labels
