"""Scoring given labels with a decoder, and ranking an n-best list anew."""

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Decoder, Nest, Step, Tensor
from highbeam.search.history import write
from highbeam.search.logspace import IMPOSSIBLE, flag_nan, scaled
from highbeam.search.nests import while_loop
from highbeam.search.options import Scale, SearchOptions
from highbeam.search.pruning import reorder, slots, top_k
from highbeam.search.ranking import length_score
from highbeam.search.results import SearchResult


def score_labels(decoder: Decoder, memory: Nest, labels: Tensor, lengths: Tensor, start_label: int = 0) -> Tensor:
    """The score of each of `labels` [batch, n, steps] after those before it, and 0 from `lengths` [batch, n] on.

    A label that the decoder does not have scores -inf.
    """
    labels = tf.convert_to_tensor(labels, tf.int32)
    batch, count, max_steps = labels.shape
    if max_steps == 0:
        return tf.zeros(labels.shape)
    ancestry = tf.broadcast_to(slots(batch, count)[..., None], [batch, count, max_steps + 1])

    def score_next(index: Tensor, last: Tensor, so_far: Tensor, state: Nest, scores: Tensor) -> Nest:
        step = Step(index, last, so_far, memory, index < lengths, ancestry)
        proposal = decoder.before_step(state, step)
        if proposal.parents is not None:
            raise HighbeamError("Given labels can be scored only by a model with one choice per step.")
        given = tf.gather(labels, index, axis=2)
        chosen = tf.clip_by_value(given, 0, proposal.log_probs.shape[2] - 1)
        score = tf.gather(proposal.increments(step), chosen, batch_dims=2)
        score = tf.where(step.live, tf.where(chosen == given, score, IMPOSSIBLE), 0.0)
        outcome = decoder.after_step(proposal.state, step._replace(labels=chosen, scores=so_far + score))
        return index + 1, chosen, so_far + score, outcome.state, write(scores, index, score)

    shape = [batch, count]
    state = decoder.initial_state(memory, count)
    start = (tf.constant(0), tf.fill(shape, start_label), tf.zeros(shape), state, tf.zeros([max_steps, *shape]))
    longest = tf.minimum(tf.reduce_max(lengths), max_steps)
    return tf.transpose(while_loop(lambda index, *_: index < longest, score_next, start)[-1], [1, 2, 0])


def rescore(
    result: SearchResult,
    options: SearchOptions,
    decoder: Decoder,
    memory: Nest,
    *,
    scale: Scale = 1.0,
    end_label: int | None = 0,
    prompt_lengths: Tensor = None,
) -> SearchResult:
    """Add `scale` times the decoder's score to each raw score, and rank again under the `options` of the search.

    The decoder also scores `end_label` after a finished hypothesis. `step_scores` stay those of the search.
    """
    labels, lengths = tf.pad(result.labels, [[0, 0], [0, 0], [0, 1]]), result.lengths
    positions = tf.range(labels.shape[2])
    if end_label is not None:
        labels = tf.where(positions == lengths[..., None], end_label, labels)
        lengths += tf.cast(result.finished, tf.int32)
    prompt_lengths = tf.zeros(labels.shape[:1], tf.int32) if prompt_lengths is None else prompt_lengths
    step_scores = score_labels(decoder, memory, labels, lengths, options.start_label)
    added = scaled(tf.reduce_sum(tf.where(positions < prompt_lengths[:, None, None], 0.0, step_scores), 2), scale)

    counted = result.steps - prompt_lengths[:, None]
    gain = length_score(added, counted, options) - length_score(tf.zeros_like(added), counted, options)
    scores = tf.where(result.scores == IMPOSSIBLE, IMPOSSIBLE, flag_nan(result.scores + gain))
    rescored = result._replace(scores=scores, raw_scores=result.raw_scores + added, trellis=None)
    return reorder(rescored, top_k(scores, scores.shape[1])[1])._replace(trellis=result.trellis)
