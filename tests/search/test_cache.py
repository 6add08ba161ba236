import numpy as np
import pytest
import tensorflow as tf

from highbeam.search import Outcome, Proposal, SearchOptions, attend, beam_search, empty_cache, hypotheses, score_labels
from tests.search.toy import HIDDEN, compiled, log_softmax, row_of, toy_memory

STEPS, HEADS, START = 7, 2, 2


class SelfAttention:
    def initial_state(self, memory, beam_size):
        return empty_cache(memory["start"].shape[0], beam_size, STEPS, HEADS, (HIDDEN // HEADS,) * 2)

    def before_step(self, cache, step):
        embedded = tf.gather(step.memory["embed"], step.labels, batch_dims=1)
        query, key, value = (
            tf.reshape(x, [*step.labels.shape, HEADS, -1])
            for x in (embedded, embedded @ step.memory["loop"], -embedded)
        )
        context, cache = attend(
            cache, query, key, value, step.index, step.ancestry, lambda at: -0.5 * tf.cast(at, tf.float32)
        )
        return Proposal(tf.nn.log_softmax(tf.reshape(context, embedded.shape) @ step.memory["out"]), cache)

    def after_step(self, cache, step):
        return Outcome(cache)


def step_scores(weights, labels):
    embedded = weights["embed"][[START, *labels[:-1]]]
    query, key = (x.reshape(len(labels), HEADS, -1) for x in (embedded, embedded @ weights["loop"]))
    energies = np.einsum("qhd,khd->hqk", query, key) - 0.5 * np.arange(len(labels))
    attention = np.exp(log_softmax(np.where(np.tri(len(labels)), energies, -np.inf)))
    context = np.einsum("hqk,khd->qhd", attention, -query).reshape(len(labels), -1)
    return log_softmax(context @ weights["out"])[np.arange(len(labels)), labels]


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"tail_rows": 3}, {"separate_finished": True}])
def test_pinned_cache_gives_the_scores_of_full_self_attention(more):
    memory, limits = toy_memory(0, 6, labels=8, sharpness=0.5), np.array([7, 2, 4, 7, 3, 7], np.int32)
    options = SearchOptions(4, start_label=START, min_length=2, **more)

    def run(memory):
        result = beam_search(SelfAttention(), memory, options, max_lengths=limits, max_steps=STEPS)
        return result, score_labels(SelfAttention(), memory, result.labels, result.steps, START)

    result, forced = compiled(run)(memory)
    np.testing.assert_allclose(forced, result.step_scores, atol=1e-4)
    for row, found in enumerate(hypotheses(result)):
        for slot, each in enumerate(found):
            expected = step_scores(row_of(memory, row), each.labels + [0] * each.finished)
            np.testing.assert_allclose(result.step_scores[row, slot, : len(expected)], expected, atol=1e-4)
