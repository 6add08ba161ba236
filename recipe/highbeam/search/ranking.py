"""How hypotheses of different lengths are compared, and when a sequence's search may stop."""

from typing import NamedTuple

import tensorflow as tf

from highbeam.search.constraints import Limits
from highbeam.search.decoder import Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.options import SearchOptions


class Beam(NamedTuple):
    """[batch, width] each. With `separate_finished`, a second `beam_size` slots hold the finished hypotheses."""

    labels: Tensor
    raw_scores: Tensor
    steps: Tensor  # int32: labels taken, with prompt and end label
    live: Tensor
    ended: Tensor  # by the end label or by the model, not by the limit
    coverage: Tensor | None  # [batch, width, source]: attention received so far


def length_score(raw_scores: Tensor, steps: Tensor, options: SearchOptions) -> Tensor:
    """The score that pruning compares. `steps` are without the prompt."""
    length = tf.cast(tf.maximum(steps, 0), tf.float32)
    scores = raw_scores
    if options.length_normalization:
        exponent = options.length_normalization_exponent
        scores /= tf.maximum(length, 1.0) ** (1.0 if exponent is None else exponent)
    if options.length_penalty is not None:
        scores /= ((length + 5) / 5) ** options.length_penalty
    if options.length_reward is not None:
        scores += options.length_reward * length
    return scores


def final_score(raw_scores: Tensor, steps: Tensor, coverage: Tensor, limits: Limits, options: SearchOptions) -> Tensor:
    """The score that ranks the result."""
    scores = length_score(raw_scores, limits.counted(steps), options)
    if options.coverage_penalty is None:
        return scores
    ratio = 1.0 if options.target_seq_length_ratio is None else options.target_seq_length_ratio
    covered = tf.math.log(tf.clip_by_value(coverage / ratio, 0.001, 0.5))
    in_source = tf.sequence_mask(limits.source_lengths, coverage.shape[2])[:, None]
    return scores + options.coverage_penalty * ratio * tf.reduce_sum(tf.where(in_source, covered, 0.0), 2)


def is_finished(beam: Beam, limits: Limits, options: SearchOptions) -> Tensor:
    finished = beam.ended | ((beam.steps == limits.max_steps[:, None]) & options.ends_at_limit)
    return finished & (beam.raw_scores > IMPOSSIBLE)


def settle(beam: Beam, best_ended: Tensor, never_gains: Tensor, limits: Limits, options: SearchOptions) -> Beam:
    """Stop the sequences that are done. `best_ended` [batch] is the best raw score that has ended so far."""
    live = beam.live & (beam.steps < limits.max_steps[:, None])
    finished = is_finished(beam, limits, options)
    best_live = tf.reduce_max(tf.where(live, beam.raw_scores, IMPOSSIBLE), 1)
    done = never_gains & _is_certain(beam, finished, best_live, limits, options)
    if options.stop_margin is not None:
        enough = _count(finished) >= (options.beam_size if options.ensure_full_beam else 1)
        done |= enough & (best_live <= best_ended - options.stop_margin)
    dropped = live & done[:, None]
    if options.separate_finished:
        # What the limit has cut off is returned only for want of anything better.
        dropped |= ~live & ~finished & tf.reduce_any(finished, 1, keepdims=True)
    return beam._replace(live=live & ~dropped, raw_scores=tf.where(dropped, IMPOSSIBLE, beam.raw_scores))


def _is_certain(beam: Beam, finished: Tensor, best_live: Tensor, limits: Limits, options: SearchOptions) -> Tensor:
    """Whether the wanted hypotheses beat all that a live one can become, given that raw scores never rise."""
    if options.coverage_penalty is not None and not options.separate_finished:
        return tf.zeros_like(best_live, tf.bool)  # Pruning ignores coverage, so it may yet drop the leader.
    # The quotient and the reward are each monotonic in the length, so each peaks at one end of its range.
    # The coverage term is never positive.
    now = tf.reduce_max(beam.steps, 1)
    extremes = limits.counted(tf.stack([now, limits.max_steps], 1))
    rewards = length_score(tf.zeros(extremes.shape), extremes, options)
    quotients = length_score(best_live[:, None], extremes, options) - rewards
    ceiling = tf.reduce_max(quotients, 1, keepdims=True) + tf.reduce_max(rewards, 1, keepdims=True)
    scores = final_score(beam.raw_scores, beam.steps, beam.coverage, limits, options)
    return _count(finished & (scores > ceiling)) >= (options.n_best or options.beam_size)


def _count(flags: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), 1)
