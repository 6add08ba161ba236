"""Telling alignments of the same labels apart from others, and merging them."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Decoder, Nest, Outcome, Proposal, Step, Tensor
from highbeam.search.logspace import IMPOSSIBLE, log_add
from highbeam.search.nests import batch_size, where
from highbeam.search.pruning import take

_MIXER = 0x5851F42D4C957F2D


class Path(NamedTuple):
    """The labels of each hypothesis without blanks, [batch, beam], as 64-bit fingerprints."""

    key: Tensor
    shorter_key: Tensor  # of all but the last label
    last: Tensor  # -1 if there is none

    @classmethod
    def empty(cls, batch: int, beam_size: int) -> "Path":
        key = tf.ones([batch, beam_size], tf.int64)
        return cls(key, -key, tf.fill([batch, beam_size], -1))

    def extended(self, labels: Tensor, blank: int) -> "Path":
        key = self.key + tf.cast(labels + 1, tf.int64)
        for _ in range(2):
            # Without the shifts this would be a polynomial modulo 2^64, for which long colliding inputs are known.
            key *= _MIXER
            key = tf.bitwise.bitwise_xor(key, tf.bitwise.bitwise_and(tf.bitwise.right_shift(key, 32), 2**32 - 1))
        return where(labels == blank, self, Path(key, self.key, labels))


class Twins(NamedTuple):
    """For each hypothesis, the extension of another that spells the same labels: [batch, beam].

    The live hypotheses all differ, so there is at most one: the last label added to all but the last.
    """

    slots: Tensor  # -1 if there is no twin
    labels: Tensor

    @classmethod
    def find(cls, path: Path, live: Tensor) -> "Twins":
        matches = (path.shorter_key[:, :, None] == path.key[:, None]) & live[:, :, None] & live[:, None]
        return cls(tf.reduce_max(tf.where(matches, tf.range(live.shape[1]), -1), 2), tf.maximum(path.last, 0))

    def scores(self, totals: Tensor) -> Tensor:
        """The twins' entries in `totals` [batch, beam or 1, labels]."""
        batch, rows, label_count = totals.shape
        places = tf.clip_by_value(self.slots, 0, rows - 1) * label_count + self.labels
        return tf.where(self.slots >= 0, take(tf.reshape(totals, [batch, -1]), places), IMPOSSIBLE)

    def replace(self, totals: Tensor, twin_scores: Tensor, blank_scores: Tensor, blank: int) -> Tensor:
        """`totals` [batch, beam, labels] with new scores for the twins and for the blanks."""
        batch, beam_size, label_count = totals.shape
        # Hypotheses without a twin write to a blank, which is set afterwards.
        places = tf.where(self.slots >= 0, self.slots * label_count + self.labels, blank)
        places += tf.range(batch)[:, None] * (beam_size * label_count)
        flat = tf.tensor_scatter_nd_update(tf.reshape(totals, [-1]), places[..., None], twin_scores)
        return tf.where(tf.range(label_count) == blank, blank_scores[..., None], tf.reshape(flat, totals.shape))


class _Merging(NamedTuple):
    inner: Nest
    path: Path


@dataclass(frozen=True)
class MergePaths:
    """Before pruning, candidates that are equal without blanks become one. The better one keeps its history."""

    decoder: Decoder
    blank: int

    def initial_state(self, memory: Nest, beam_size: int) -> Nest:
        return _Merging(self.decoder.initial_state(memory, beam_size), Path.empty(batch_size(memory), beam_size))

    def before_step(self, state: Nest, step: Step) -> Proposal:
        inner, path = state
        proposal = self.decoder.before_step(inner, step)
        if proposal.parents is not None:
            raise HighbeamError("The search option merge_paths needs a model with one choice per step.")
        totals = proposal.totals(step)
        twins = Twins.find(path, step.live)
        by_blank, by_label = totals[:, :, self.blank], twins.scores(totals)
        merged, label_wins = log_add(by_blank, by_label), by_label > by_blank
        totals = twins.replace(
            totals, tf.where(label_wins, merged, IMPOSSIBLE), tf.where(label_wins, IMPOSSIBLE, merged), self.blank
        )
        return Proposal(totals, (proposal.state, path), proposal.attention, is_total=True)

    def after_step(self, state: Nest, step: Step) -> Outcome:
        inner, path = state
        outcome = self.decoder.after_step(inner, step)
        return outcome._replace(state=_Merging(outcome.state, path.extended(step.labels, self.blank)))
