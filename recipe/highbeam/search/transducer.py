"""Transducer search. Each step takes a label or a blank, so alignments of the same labels meet at the same step."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import tensorflow as tf

from highbeam.batch import Stream
from highbeam.errors import HighbeamError
from highbeam.search.beam import beam_search
from highbeam.search.blanks import LabelScores, without_blanks
from highbeam.search.decoder import Decoder, Nest, Outcome, Proposal, Step, Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.nests import where
from highbeam.search.options import SearchOptions
from highbeam.search.pruning import take
from highbeam.search.results import SearchResult


class Transducer(Protocol):
    label_count: int  # with the blank

    def initial_state(self, batch: int, beam_size: int) -> Nest:
        """The prediction network's state before any label, [batch, beam, ...]."""

    def predict(self, state: Nest, labels: Tensor) -> Nest:
        """The state after `labels` [batch, beam]. A blank is given as `start_label`, and its result is dropped."""

    def join(self, frames: Tensor, state: Nest) -> Tensor:
        """Log probabilities [batch, beam, labels], given each hypothesis's encoder frame [batch, beam, ...]."""


def transducer_search(
    model: Transducer,
    encoded: Stream,
    options: SearchOptions,
    *,
    max_labels: int | None = None,
    max_lengths: Tensor = None,
    monotonic: bool = False,
    allow_empty: bool = True,
    lm: Decoder | None = None,
    lm_memory: Nest = None,
    lm_end_label: int | None = 0,
) -> SearchResult:
    """Search `encoded` [batch, time, ...]. A blank moves on by a frame, and so does a label if `monotonic`.

    `max_lengths` [batch] limits the labels, by default to one a frame. `max_labels` is its static bound.
    The result holds no blanks, and each label's frame in `frames`. `lm` is as in `ctc_prefix_search`.
    """
    frame_count = encoded.values.shape[1]
    lengths: Tensor = encoded.lengths
    if frame_count == 0:
        raise HighbeamError("Transducer search needs input that is padded to at least one frame.")
    if max_lengths is not None and max_labels is None:
        raise HighbeamError("max_lengths needs max_labels, its static bound.")
    if max_lengths is None:
        max_lengths = lengths if max_labels is None else tf.fill(lengths.shape, max_labels)
    max_labels = frame_count if max_labels is None else max_labels
    max_lengths = tf.minimum(max_lengths, max_labels)
    added = LabelScores(options, model.label_count, lm, lm_end_label)
    label_steps = 0 if monotonic else 1
    result = beam_search(
        _TransducerDecoder(model, added, monotonic, allow_empty),
        _Memory(encoded.values, lengths, max_lengths, lengths if lm_memory is None else lm_memory),
        replace(options, length_reward=None, keep_final_state=False),
        max_lengths=tf.where(lengths > 0, lengths + label_steps * max_lengths + added.end_steps, 0),
        max_steps=frame_count + label_steps * max_labels + added.end_steps,
    )
    result = without_blanks(result, added.blank)
    return result._replace(frames=tf.maximum(result.frames - label_steps * tf.range(result.frames.shape[2]), 0))


class _Memory(NamedTuple):
    encoded: Tensor
    lengths: Tensor
    max_lengths: Tensor
    lm: Nest


class _Position(NamedTuple):
    frame: Tensor  # [batch, beam]
    length: Tensor  # [batch, beam]: labels so far
    prediction: Nest
    lm: Nest


@dataclass(frozen=True)
class _TransducerDecoder:
    model: Transducer
    added: LabelScores
    monotonic: bool
    allow_empty: bool

    def initial_state(self, memory: _Memory, beam_size: int) -> _Position:
        zeros = tf.zeros([memory.lengths.shape[0], beam_size], tf.int32)
        lm_state = self.added.initial_state(memory.lm, beam_size)
        return _Position(zeros, zeros, self.model.initial_state(*zeros.shape), lm_state)

    def before_step(self, state: _Position, step: Step) -> Proposal:
        encoded, lengths, max_lengths, lm_memory = step.memory
        frames_left = lengths[:, None] - state.frame
        log_probs = self.model.join(take(encoded, tf.minimum(state.frame, encoded.shape[1] - 1)), state.prediction)
        log_probs, lm_state = self.added.add(log_probs, state.lm, step._replace(memory=lm_memory), frames_left <= 0)
        is_blank = tf.range(self.model.label_count) == self.added.blank
        ruled_out = (state.length >= max_lengths[:, None])[..., None] & ~is_blank
        if not self.allow_empty:
            ruled_out |= ((state.length == 0) & (frames_left == 1))[..., None] & is_blank
        never_gains = self.added.lm is None and self.added.options.length_reward is None
        return Proposal(
            tf.where(ruled_out, IMPOSSIBLE, log_probs), state._replace(lm=lm_state), never_gains=never_gains
        )

    def after_step(self, state: _Position, step: Step) -> Outcome:
        is_label = step.labels != self.added.blank
        labels = tf.where(is_label, step.labels, self.added.options.start_label)
        prediction = tf.cond(
            tf.reduce_any(is_label & step.live),
            lambda: where(is_label, self.model.predict(state.prediction, labels), state.prediction),
            lambda: state.prediction,
        )
        position = _Position(
            frame=state.frame + tf.cast(~is_label | self.monotonic, tf.int32),
            length=state.length + tf.cast(is_label, tf.int32),
            prediction=prediction,
            lm=self.added.after_step(state.lm, step._replace(memory=step.memory.lm)),
        )
        return Outcome(position, ended=position.frame == step.memory.lengths[:, None] + self.added.end_steps)
