"""What a model offers to be searched: an initial state, and what happens before and after each choice."""

from typing import Any, NamedTuple, Protocol

import tensorflow as tf

Tensor = Any  # TensorFlow has no usable annotations
Nest = Any  # tuples, lists and dicts of tensors


class Pinned(NamedTuple):
    """Marks a part of the state, [batch, ...], that stays in place when hypotheses change slots.

    It suits caches that gain one entry a step: `Step.ancestry` says which slot holds whose entry.
    """

    value: Nest


class Step(NamedTuple):
    """Where the search stands. Slots that are not live may compute anything, even NaN."""

    index: Tensor  # int32 scalar, from 0
    labels: Tensor  # int32 [batch, beam]: the latest choice, at first `start_label`
    scores: Tensor  # [batch, beam]: raw; -inf in an empty slot
    memory: Nest  # [batch, ...]: shared by the hypotheses of a sequence
    live: Tensor = None  # bool [batch, beam]: the hypotheses that this step extends
    ancestry: Tensor = None  # int32 [batch, beam, max_steps + 1]: the slot held in `before_step` of each step


class Proposal(NamedTuple):
    """The scores of the next label. Its rows are the beam's slots, unless `parents` says otherwise."""

    log_probs: Tensor  # [batch, rows, labels]
    state: Nest  # [batch, rows, ...]: reordered, then given to `after_step`
    attention: Tensor = None  # [batch, rows, source]
    parents: Tensor = None  # int32 [batch, rows]: the slot that each row descends from, after earlier choices
    scores: Tensor = None  # [batch, rows]: each row's raw score so far, if not its parent's
    is_total: bool = False  # `log_probs` holds the new raw scores, not what is added to the old ones
    never_gains: Tensor = False  # bool scalar: no raw score ever rises, which allows an exact early stop

    def row_scores(self, step: Step) -> Tensor:
        """Each row's raw score before this choice."""
        if self.scores is not None:
            return self.scores
        return step.scores if self.parents is None else tf.gather(step.scores, self.parents, batch_dims=1)

    def totals(self, step: Step) -> Tensor:
        """The raw score with each label."""
        log_probs = tf.cast(self.log_probs, tf.float32)
        return log_probs if self.is_total else self.row_scores(step)[..., None] + log_probs

    def increments(self, step: Step) -> Tensor:
        """What each label adds to the raw score."""
        log_probs = tf.cast(self.log_probs, tf.float32)
        return log_probs - self.row_scores(step)[..., None] if self.is_total else log_probs


class Outcome(NamedTuple):
    state: Nest  # as from `initial_state`
    ended: Tensor = None  # bool [batch, beam]: this step's label was the last
    records: Nest = ()  # [batch, beam, ...]: stacked over steps and traced back


class Decoder(Protocol):
    """The callbacks are traced more than once, and must take all that is per sequence from `memory`."""

    def initial_state(self, memory: Nest, beam_size: int) -> Nest:
        """A nest of [batch, beam, ...] tensors."""

    def before_step(self, state: Nest, step: Step) -> Proposal: ...

    def after_step(self, state: Nest, step: Step) -> Outcome:
        """`state` is the proposal's, reordered; `step.labels` are the labels just chosen."""
