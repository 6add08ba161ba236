"""Several decoders as one: shallow fusion, internal-LM subtraction, joint CTC and ensembles."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Decoder, Nest, Outcome, Proposal, Step, Tensor
from highbeam.search.logspace import log_add, scaled
from highbeam.search.options import Scale
from highbeam.search.pruning import reorder


class Term(NamedTuple):
    decoder: Decoder
    scale: Scale = 1.0  # negative to subtract an internal LM
    key: Any = None  # the decoder gets `memory[key]`, or all of the memory

    def memory(self, memory: Nest) -> Nest:
        return memory if self.key is None else memory[self.key]

    def step(self, step: Step) -> Step:
        return step._replace(memory=self.memory(step.memory))


class Fusion:
    """The scaled sum of the terms' log probabilities. The first term gives attention, ends and records."""

    def __init__(self, first: Term, *others: Term) -> None:
        self.terms = (first, *others)

    def initial_state(self, memory: Nest, beam_size: int) -> Nest:
        return tuple(term.decoder.initial_state(term.memory(memory), beam_size) for term in self.terms)

    def before_step(self, state: Nest, step: Step) -> Proposal:
        first, *others = (
            term.decoder.before_step(part, term.step(step)) for term, part in zip(self.terms, state, strict=True)
        )
        self._check(first, others)
        if first.parents is not None:
            others = [
                each._replace(**reorder({"log_probs": each.log_probs, "state": each.state}, first.parents))
                for each in others
            ]
        proposals = [first, *others]
        log_probs, never_gains = self._combine([first.increments(step), *(each.log_probs for each in others)])
        for proposal in proposals:
            never_gains = tf.logical_and(never_gains, proposal.never_gains)
        state = tuple(proposal.state for proposal in proposals)
        return first._replace(log_probs=log_probs, state=state, is_total=False, never_gains=never_gains)

    def after_step(self, state: Nest, step: Step) -> Outcome:
        outcomes = [
            term.decoder.after_step(part, term.step(step)) for term, part in zip(self.terms, state, strict=True)
        ]
        return outcomes[0]._replace(state=tuple(outcome.state for outcome in outcomes))

    def _combine(self, log_probs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The joint scores, and whether they are at most 0 if each term's are."""
        total = sum(scaled(each, term.scale) for each, term in zip(log_probs, self.terms, strict=True))
        return total, tf.reduce_all([tf.greater_equal(term.scale, 0) for term in self.terms])

    def _check(self, first: Proposal, others: list[Proposal]) -> None:
        for number, other in enumerate(others, 2):
            if other.parents is not None or other.scores is not None or other.is_total:
                raise HighbeamError(f"Model {number} of a fusion prunes or totals scores itself. Only the first may.")
            if other.log_probs.shape[2] != first.log_probs.shape[2]:
                raise HighbeamError(
                    f"Model {number} of a fusion has {other.log_probs.shape[2]} labels, "
                    f"but the first has {first.log_probs.shape[2]}. They need the same vocabulary."
                )


class Ensemble(Fusion):
    """The mean of the terms' probabilities, weighted by their scales."""

    def _combine(self, log_probs: list[Tensor]) -> tuple[Tensor, Tensor]:
        weights = tf.stack([tf.cast(term.scale, tf.float32) for term in self.terms])
        log_weights = tf.unstack(tf.math.log(weights / tf.reduce_sum(weights)))
        parts = [tf.cast(each, tf.float32) + weight for each, weight in zip(log_probs, log_weights, strict=True)]
        return functools.reduce(log_add, parts), tf.constant(True)
