"""Arithmetic on log probabilities that may be -inf."""

import math

import tensorflow as tf

from highbeam.search.decoder import Tensor
from highbeam.search.options import Scale

IMPOSSIBLE = -math.inf


def log_add(first: Tensor, second: Tensor) -> Tensor:
    larger, smaller = tf.maximum(first, second), tf.minimum(first, second)
    return tf.where(smaller == IMPOSSIBLE, larger, larger + tf.math.log(1 + tf.exp(smaller - larger)))


def scaled(log_probs: Tensor, scale: Scale) -> Tensor:
    """`scale * log_probs`. What is impossible stays so under a negative scale, and only a scale of 0 allows it."""
    log_probs = tf.cast(log_probs, tf.float32)
    return tf.where(log_probs == IMPOSSIBLE, tf.where(tf.equal(scale, 0), 0.0, IMPOSSIBLE), scale * log_probs)


def flag_nan(scores: Tensor) -> Tensor:
    """NaN as +inf, which wins every comparison and so reaches the result, where `hypotheses` reports it."""
    return tf.where(tf.math.is_nan(scores), math.inf, scores)
