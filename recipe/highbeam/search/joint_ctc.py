"""CTC as a label-by-label model, to fuse with an attention decoder or to rescore with."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from highbeam.batch import Stream
from highbeam.errors import HighbeamError
from highbeam.search.decoder import Outcome, Proposal, Step, Tensor
from highbeam.search.logspace import IMPOSSIBLE, log_add
from highbeam.search.options import check_label
from highbeam.search.pruning import take


class CtcMemory(NamedTuple):
    log_probs: Tensor  # [batch, labels, time]: padding is a certain blank
    can_start: Tensor  # [batch, time]: a label may start here
    starts: Tensor  # [batch, time, labels]: the probability of each label where it may start
    endings: Tensor  # [batch, time + 1]: the log probability that the frames from here on just end the sentence


class _Prefixes(NamedTuple):
    """The log probability that the first t frames spell the prefix, [batch, beam, time + 1], by how they end."""

    in_blank: Tensor
    in_any: Tensor
    last: Tensor  # [batch, beam]
    score: Tensor  # [batch, beam]: the log probability that the output starts with the prefix


@dataclass(frozen=True)
class CtcPrefixScorer:
    """A decoder whose scores for an ended hypothesis sum to its CTC log probability. It scores every label.

    The blank is one more label after the `label_count` of the search, or one of those, which is then ruled out.
    `emits_end_label` says that the targets which CTC was trained on finished with the end label.
    """

    blank: int
    label_count: int
    end_label: int = 0
    emits_end_label: bool = False

    def memory(self, logits: Stream) -> CtcMemory:
        """The scorer's memory, from logits or log probabilities [batch, time, labels]."""
        _, frame_count, count = logits.values.shape
        lengths: Tensor = logits.lengths
        check_label("blank_label", self.blank, count)
        if count != self.label_count and not count - 1 == self.blank == self.label_count:
            raise HighbeamError(
                f"CTC has {count} labels with blank {self.blank}, which does not fit a search over {self.label_count}."
            )
        is_blank = tf.range(count) == self.blank
        log_probs = tf.where(
            tf.sequence_mask(lengths, frame_count)[..., None],
            tf.nn.log_softmax(tf.cast(logits.values, tf.float32)),
            tf.where(is_blank, 0.0, IMPOSSIBLE),
        )
        # Leaving the last frame to the end label spares the search hypotheses that can never end.
        can_start = tf.sequence_mask(lengths - int(self.emits_end_label), frame_count)
        starts = tf.where(can_start[..., None], tf.exp(log_probs[..., : self.label_count]), 0.0)
        return CtcMemory(tf.transpose(log_probs, [0, 2, 1]), can_start, starts, self._endings(log_probs))

    def _endings(self, log_probs: Tensor) -> Tensor:
        batch, frame_count, _ = log_probs.shape
        if not self.emits_end_label:
            return tf.pad(tf.zeros([batch, 1]), [[0, 0], [frame_count, 0]], constant_values=IMPOSSIBLE)
        blanks_after = tf.cumsum(log_probs[..., self.blank], 1, exclusive=True, reverse=True)
        endings = tf.scan(
            lambda later, frame: frame[0] + log_add(later, frame[1]),
            (tf.transpose(log_probs[..., self.end_label]), tf.transpose(blanks_after)),
            tf.fill([batch], IMPOSSIBLE),
            reverse=True,
        )
        return tf.pad(tf.transpose(endings), [[0, 0], [0, 1]], constant_values=IMPOSSIBLE)

    def initial_state(self, memory: CtcMemory, beam_size: int) -> _Prefixes:
        blanks = tf.pad(tf.cumsum(memory.log_probs[:, self.blank], 1), [[0, 0], [1, 0]])
        blanks = tf.repeat(blanks[:, None], beam_size, 1)
        return _Prefixes(blanks, blanks, tf.fill(blanks.shape[:2], self.blank), tf.zeros(blanks.shape[:2]))

    def before_step(self, state: _Prefixes, step: Step) -> Proposal:
        scores = self._prefix_scores(state, step.memory)
        was_possible = (state.score != IMPOSSIBLE)[..., None]
        return Proposal(tf.where(was_possible, scores - state.score[..., None], IMPOSSIBLE), state, never_gains=True)

    def after_step(self, state: _Prefixes, step: Step) -> Outcome:
        memory = step.memory
        emitted = take(memory.log_probs, step.labels)
        ready = tf.where((step.labels == state.last)[..., None], state.in_blank, state.in_any)[..., :-1]

        def next_frame(earlier: tuple[Tensor, ...], frame: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            (in_label, _, in_any), (was_ready, label, blank) = earlier, frame
            in_label, in_blank = log_add(in_label, was_ready) + label, in_any + blank
            return in_label, in_blank, log_add(in_label, in_blank)

        frames = tuple(
            tf.transpose(each, [2, 0, 1]) for each in (ready, emitted, memory.log_probs[:, self.blank, None])
        )
        _, *by_frame = tf.scan(next_frame, frames, (tf.fill(step.labels.shape, IMPOSSIBLE),) * 3)
        in_blank, in_any = (
            tf.pad(tf.transpose(each, [1, 2, 0]), [[0, 0], [0, 0], [1, 0]], constant_values=IMPOSSIBLE)
            for each in by_frame
        )
        return Outcome(_Prefixes(in_blank, in_any, step.labels, _start_score(ready, emitted, memory)))

    def _prefix_scores(self, state: _Prefixes, memory: CtcMemory) -> Tensor:
        """The score of the prefix with each label added, [batch, beam, labels]."""
        # The sum over the frames at which the label may start is a matrix product.
        ready = tf.where(memory.can_start[:, None], state.in_any[..., :-1], IMPOSSIBLE)
        peak = tf.reduce_max(ready, 2, keepdims=True)
        sums = tf.exp(ready - tf.maximum(peak, tf.float32.min)) @ memory.starts
        scores = peak + tf.math.log(sums)

        labels = tf.range(self.label_count)
        repeated = _start_score(state.in_blank[..., :-1], take(memory.log_probs, state.last), memory)
        scores = tf.where(labels == state.last[..., None], repeated[..., None], scores)
        scores = tf.where(labels == self.blank, IMPOSSIBLE, scores)
        ending = tf.reduce_logsumexp(state.in_any + memory.endings[:, None], 2, keepdims=True)
        return tf.where(labels == self.end_label, ending, scores)


def _start_score(ready: Tensor, emitted: Tensor, memory: CtcMemory) -> Tensor:
    """The prefix score for one label per hypothesis, which starts at a frame where the prefix is `ready`."""
    return tf.reduce_logsumexp(tf.where(memory.can_start[:, None], ready + emitted, IMPOSSIBLE), 2)
