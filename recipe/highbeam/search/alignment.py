"""CTC forced alignment: the best path that spells given labels, for label and word times."""

from typing import NamedTuple

import tensorflow as tf

from highbeam.batch import Stream
from highbeam.search.decoder import Tensor
from highbeam.search.logspace import IMPOSSIBLE, flag_nan
from highbeam.search.options import check_label
from highbeam.search.pruning import take


class Alignment(NamedTuple):
    """A sequence with too few frames for its labels, or with a label out of range, scores -inf and is all 0 else."""

    starts: Tensor  # [batch, labels]: each label's first frame
    ends: Tensor  # [batch, labels]: the frame after its last
    label_scores: Tensor  # [batch, labels]: its mean log probability over those frames
    scores: Tensor  # [batch]: the path's log probability; +inf if the posteriors hold NaN


def ctc_align(log_probs: Stream, labels: Stream, blank: int) -> Alignment:
    """Align `labels` [batch, labels] with `log_probs` [batch, time, labels]."""
    _, frame_count, label_count = log_probs.values.shape
    check_label("blank_label", blank, label_count)
    targets = tf.cast(labels.values, tf.int32)
    batch, length = targets.shape
    lengths: Tensor = labels.lengths
    is_valid = (targets >= 0) & (targets < label_count) & (targets != blank)
    # State 2u + 1 is label u, and the even states are the blanks around the labels.
    states = tf.stack([tf.fill(targets.shape, blank), tf.where(is_valid, targets, blank)], 2)
    states = tf.pad(tf.reshape(states, [batch, 2 * length]), [[0, 0], [0, 1]], constant_values=blank)
    emitted = tf.gather(tf.cast(log_probs.values, tf.float32), states, axis=2, batch_dims=1)
    in_sequence = tf.sequence_mask(log_probs.lengths, frame_count)
    frames = (tf.transpose(emitted, [1, 0, 2]), tf.transpose(in_sequence))
    path, scores = _best_path(frames, states, 2 * lengths)

    all_valid = tf.reduce_all(is_valid | ~tf.sequence_mask(lengths, length), 1)
    scores = tf.where(all_valid, flag_nan(scores), IMPOSSIBLE)
    spans = (path[..., None] == 2 * tf.range(length) + 1) & (in_sequence & tf.math.is_finite(scores)[:, None])[
        ..., None
    ]
    durations = tf.reduce_sum(tf.cast(spans, tf.int32), 1)
    ends = tf.maximum(tf.reduce_max(tf.where(spans, tf.range(frame_count)[:, None] + 1, 0), 1), 0)
    totals = tf.reduce_sum(tf.where(spans, emitted[..., 1::2], 0.0), 1)
    return Alignment(ends - durations, ends, totals / tf.cast(tf.maximum(durations, 1), tf.float32), scores)


def _best_path(frames: tuple[Tensor, Tensor], states: Tensor, last_state: Tensor) -> tuple[Tensor, Tensor]:
    """Viterbi over time-major scores and masks: each frame's state [batch, time], and the score [batch]."""

    def shifted(values: Tensor, by: int, fill: float) -> Tensor:
        return tf.pad(values, [[0, 0], [by, 0]], constant_values=fill)[:, : states.shape[1]]

    can_skip = states != shifted(states, 2, -1)

    def forward(earlier: tuple[Tensor, Tensor], frame: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        stay, (emitted, is_real) = earlier[0], frame
        step, skip = shifted(stay, 1, IMPOSSIBLE), tf.where(can_skip, shifted(stay, 2, IMPOSSIBLE), IMPOSSIBLE)
        best = tf.maximum(stay, tf.maximum(step, skip))
        moves = tf.where(is_real[:, None] & (best > stay), tf.where(skip > step, 2, 1), 0)
        return tf.where(is_real[:, None], best + emitted, stay), moves

    start = tf.broadcast_to(tf.where(tf.range(states.shape[1]) == 0, 0.0, IMPOSSIBLE), states.shape)
    if frames[0].shape[0] == 0:
        return tf.zeros([states.shape[0], 0], tf.int32), tf.where(last_state == 0, 0.0, IMPOSSIBLE)
    scores, moves = tf.scan(forward, frames, (start, tf.zeros_like(states)))
    finals = tf.stack([last_state, tf.maximum(last_state - 1, 0)], 1)
    final_scores = take(scores[-1], finals)
    final = tf.where(final_scores[:, :1] >= final_scores[:, 1:], finals[:, :1], finals[:, 1:])
    before = tf.scan(lambda state, move: tf.maximum(state - take(move, state), 0), moves, final, reverse=True)
    return tf.transpose(tf.concat([before[1:], final[None]], 0)[..., 0]), tf.reduce_max(final_scores, 1)
