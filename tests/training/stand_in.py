"""A linear frame classifier with the interface that training needs of a model."""

from types import SimpleNamespace

import numpy as np
import tensorflow as tf


class StandIn:
    def __init__(self, network, extern_data, seed=1):
        shape = extern_data["data"]["dim"], extern_data["classes"]["dim"]
        self.parameters = {
            "output/W": tf.Variable(np.random.default_rng(seed).normal(size=shape).astype("float32")),
            "output/b": tf.Variable(tf.zeros(shape[1])),
        }
        self.parameter_parts = {}

    def input_keys(self, task):
        return ["data", "classes"]

    def check_sequences(self, sequences, ids):
        return sequences

    def inspect(self, report, ids):
        pass

    def loss_program(self, batch, step, training):
        data, classes = batch.streams["data"], batch.streams["classes"]
        logits = data.values @ self.parameters["output/W"] + self.parameters["output/b"]
        frames = tf.nn.sparse_softmax_cross_entropy_with_logits(classes.values, logits)
        per_sequence = tf.reduce_sum(tf.where(tf.sequence_mask(data.lengths, frames.shape[1]), frames, 0.0), 1)
        total = tf.reduce_sum(per_sequence)
        totals = {"output": (total, tf.reduce_sum(data.lengths))}
        return SimpleNamespace(objective=total, totals=totals, per_sequence=per_sequence, updates={}, report=())
