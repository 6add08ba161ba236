"""A tiny random model whose scores depend on the whole history, in NumPy and as a Decoder."""

import itertools

import numpy as np
import tensorflow as tf

from highbeam.search import Outcome, Proposal

HIDDEN = 6
SOURCE = 4


def log_softmax(values):
    return values - np.logaddexp.reduce(values, axis=-1, keepdims=True)


def toy_memory(seed, batch, labels=3, sharpness=1.0):
    """Each sequence has weights of its own, so one compiled program searches many models."""
    random = np.random.default_rng(seed)
    shapes = {"start": [HIDDEN], "loop": [HIDDEN, HIDDEN], "embed": [labels, HIDDEN], "out": [HIDDEN, labels]}
    memory = {name: random.normal(size=[batch, *shape]).astype(np.float32) for name, shape in shapes.items()}
    memory["out"] *= sharpness
    return memory


def row_of(memory, row):
    return tf.nest.map_structure(lambda values: values[row], memory)


class Toy:
    def __init__(self, never_gains=True):
        self.never_gains = never_gains

    def initial_state(self, memory, beam_size):
        return {"hidden": tf.repeat(memory["start"][:, None], beam_size, axis=1)}

    def before_step(self, state, step):
        log_probs = tf.nn.log_softmax(state["hidden"] @ step.memory["out"])
        attention = tf.nn.softmax(3 * state["hidden"][..., :SOURCE])
        return Proposal(log_probs, state["hidden"] @ step.memory["loop"], attention, never_gains=self.never_gains)

    def after_step(self, state, step):
        hidden = tf.tanh(state + tf.gather(step.memory["embed"], step.labels, batch_dims=1))
        return Outcome({"hidden": hidden}, records=hidden)


def hidden_after(weights, labels):
    hidden = weights["start"].astype(np.float64)
    for label in labels:
        hidden = np.tanh(hidden @ weights["loop"] + weights["embed"][label])
    return hidden


def next_log_probs(weights, labels):
    return log_softmax(hidden_after(weights, labels) @ weights["out"])


def step_scores(weights, labels):
    return [next_log_probs(weights, labels[:index])[label] for index, label in enumerate(labels)]


def attention_of(weights, labels):
    return np.array(
        [np.exp(log_softmax(3 * hidden_after(weights, labels[:index])[:SOURCE])) for index in range(len(labels))]
    )


def sequences(alphabet, lengths):
    return [list(labels) for length in lengths for labels in itertools.product(alphabet, repeat=length)]


def compiled(function):
    """Compile with XLA, which refuses host callbacks, and return NumPy values."""
    program = tf.function(function, jit_compile=True, autograph=False)
    return lambda *args: tf.nest.map_structure(lambda x: None if x is None else x.numpy(), program(*args))


def assert_ranked_like(found, expected):
    """`found` hypotheses against {labels: score}: the same set, the same scores, best first."""
    scores = [hypothesis.score for hypothesis in found]
    assert scores == sorted(scores, reverse=True)
    assert sorted(tuple(hypothesis.labels) for hypothesis in found) == sorted(expected)
    np.testing.assert_allclose(scores, [expected[tuple(each.labels)] for each in found], rtol=1e-4, atol=1e-4)
