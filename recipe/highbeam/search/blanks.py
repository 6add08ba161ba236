"""What CTC and transducer searches share: a language model that passes over blanks, and removing them."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Decoder, Nest, Outcome, Pinned, Proposal, Step, Tensor
from highbeam.search.nests import batch_size, map_state, where
from highbeam.search.options import SearchOptions
from highbeam.search.results import SearchResult


class _Skipping(NamedTuple):
    state: Nest  # the language model's, before a step
    labels: Tensor  # [batch, beam]: the last label that was no blank
    count: Tensor  # [batch, beam]


@dataclass(frozen=True)
class SkipBlanks:
    """A language model for a search over `label_count` labels with a blank, which is free and leaves it unmoved.

    The blank is one more label after the model's own, or takes the place of one, such as the end label.
    The model's `step.index` counts labels, so it is [batch, beam].
    """

    lm: Decoder
    blank: int
    label_count: int
    end_label: int | None = 0  # scored once the input is used up
    start_label: int = 0

    def initial_state(self, memory: Nest, beam_size: int) -> Nest:
        state = map_state(lambda leaf: leaf, self.lm.initial_state(memory, beam_size), pinned=_refuse_pinned)
        shape = [batch_size(memory), beam_size]
        return _Skipping(state, tf.fill(shape, self.start_label), tf.zeros(shape, tf.int32))

    def before_step(self, state: _Skipping, step: Step, at_end: Tensor = None) -> Proposal:
        """Where `at_end` [batch, beam] holds, the blank has the end label's score."""
        proposal = self.lm.before_step(
            state.state, step._replace(index=state.count, labels=state.labels, ancestry=None)
        )
        log_probs = tf.cast(proposal.log_probs, tf.float32)
        count = log_probs.shape[2]
        if count != self.label_count and not count == self.blank == self.label_count - 1:
            raise HighbeamError(
                f"The language model has {count} labels, which does not fit {self.label_count} with blank {self.blank}."
            )
        for_blank = 0.0
        if at_end is not None and self.end_label is not None:
            for_blank = tf.where(at_end, log_probs[:, :, self.end_label], 0.0)[..., None]
        log_probs = tf.pad(log_probs, [[0, 0], [0, 0], [0, self.label_count - count]])
        log_probs = tf.where(tf.range(self.label_count) == self.blank, for_blank, log_probs)
        return Proposal(log_probs, (state, proposal.state), never_gains=proposal.never_gains)

    def after_step(self, state: Nest, step: Step) -> Outcome:
        old, proposed = state
        is_label = step.labels != self.blank
        labels = tf.where(is_label, step.labels, self.start_label)
        outcome = self.lm.after_step(proposed, step._replace(index=old.count, labels=labels, ancestry=None))
        return Outcome(where(is_label, _Skipping(outcome.state, labels, old.count + 1), old))


def _refuse_pinned(part: Pinned) -> None:
    raise HighbeamError(
        "A language model with a self-attention cache cannot be fused into a search with blanks. "
        "Rescore the n-best list with it."
    )


@dataclass(frozen=True)
class LabelScores:
    """What a search with blanks adds to the acoustic scores: a reward per label, and a language model if any."""

    options: SearchOptions
    label_count: int
    lm: Decoder | None
    lm_end_label: int | None

    def __post_init__(self) -> None:
        if self.options.blank_label is None or self.options.end_label is not None:
            raise HighbeamError(
                "This search needs the options blank_label and end_label=None. SearchOptions.with_blank sets both."
            )
        self.options.check_labels(self.label_count)

    @property
    def blank(self) -> int:
        assert self.options.blank_label is not None
        return self.options.blank_label

    @property
    def end_steps(self) -> int:
        """1 if a step after the last frame scores the end of the sentence, else 0."""
        return int(self.lm is not None and self.lm_end_label is not None)

    @property
    def _skipping(self) -> SkipBlanks | None:
        if self.lm is None:
            return None
        return SkipBlanks(self.lm, self.blank, self.label_count, self.lm_end_label, self.options.start_label)

    def initial_state(self, memory: Nest, beam_size: int) -> Nest:
        return self._skipping and self._skipping.initial_state(memory, beam_size)

    def add(self, log_probs: Tensor, state: Nest, step: Step, at_end: Tensor) -> tuple[Tensor, Nest]:
        """All scores of this step. Past the last frame, only the blank is possible."""
        is_blank = tf.range(self.label_count) == self.blank
        log_probs = tf.where(
            at_end[..., None], tf.math.log(tf.cast(is_blank, tf.float32)), tf.cast(log_probs, tf.float32)
        )
        if self.options.length_reward is not None:
            log_probs += tf.where(is_blank, 0.0, tf.cast(self.options.length_reward, tf.float32))
        if self._skipping is None:
            return log_probs, None
        proposal = self._skipping.before_step(state, step, at_end)
        return log_probs + proposal.log_probs, proposal.state

    def after_step(self, state: Nest, step: Step) -> Nest:
        return self._skipping and self._skipping.after_step(state, step).state


def without_blanks(result: SearchResult, blank: int, end_label: int | None = None) -> SearchResult:
    """Remove blanks from `labels` and `lengths`. `frames` then holds the step at which each label was taken."""
    size = result.labels.shape[2]
    kept = tf.sequence_mask(result.steps, size) & (result.labels != blank)
    if end_label is not None:
        kept &= result.labels != end_label
    frames = tf.sort(tf.where(kept, tf.range(size), size))
    is_label = frames < size
    frames = tf.where(is_label, frames, 0)
    labels = tf.where(is_label, tf.gather(result.labels, frames, batch_dims=2), 0)
    return result._replace(labels=labels, lengths=tf.reduce_sum(tf.cast(kept, tf.int32), 2), frames=frames)
