"""Filling the slots of the next beam from new candidates and from the hypotheses that are at rest."""

from typing import NamedTuple

import tensorflow as tf

from highbeam.search.constraints import Limits
from highbeam.search.decoder import Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.options import SearchOptions
from highbeam.search.pruning import prune, reorder, slots, take, top_k
from highbeam.search.ranking import Beam, final_score, length_score


class Selection(NamedTuple):
    """[batch, n] each."""

    parents: Tensor  # slot in the old beam
    rows: Tensor  # row of the proposal; any valid one unless extended
    labels: Tensor
    raw_scores: Tensor
    extended: Tensor


def select_together(
    beam: Beam, totals: Tensor, origins: Tensor, index: Tensor, limits: Limits, options: SearchOptions
) -> Selection:
    """RETURNN's rule: finished hypotheses stay in the beam and compete with each step's candidates."""
    new, resting = _best_extensions(totals, origins, options.beam_size), _resting(beam, options)
    scores = [
        length_score(resting.raw_scores, limits.counted(beam.steps), options),
        length_score(new.raw_scores, limits.counted(index + 1), options),
    ]
    return _best_of([resting, new], scores, options.beam_size)


def select_apart(
    beam: Beam, totals: Tensor, origins: Tensor, coverage: Tensor, index: Tensor, limits: Limits, options: SearchOptions
) -> Selection:
    """Lingvo's rule: the end label takes no live slot. `coverage` is per row, with this step's attention."""
    resting = _resting(beam, options)
    groups = [resting]
    scores = [final_score(resting.raw_scores, beam.steps, beam.coverage, limits, options)]
    if options.end_label is not None:
        is_end = (tf.range(totals.shape[2]) == options.end_label) & (index >= limits.prompt_steps)[:, None, None]
        ending = tf.where(is_end[:, :, options.end_label], totals[:, :, options.end_label], IMPOSSIBLE)
        labels = tf.fill(origins.shape, options.end_label)
        groups.append(Selection(origins, slots(*origins.shape), labels, ending, ending > IMPOSSIBLE))
        scores.append(final_score(ending, index + 1, coverage, limits, options))
        totals = tf.where(is_end, IMPOSSIBLE, totals)
    return _joined([_best_extensions(totals, origins, options.beam_size), _best_of(groups, scores, options.beam_size)])


def _best_extensions(totals: Tensor, origins: Tensor, beam_size: int) -> Selection:
    rows, labels, scores = prune(totals, beam_size)
    return Selection(take(origins, rows), rows, labels, scores, scores > IMPOSSIBLE)


def _resting(beam: Beam, options: SearchOptions) -> Selection:
    shape = beam.live.shape
    raw_scores = tf.where(beam.live, IMPOSSIBLE, beam.raw_scores)
    labels = tf.fill(shape, options.end_label or 0)
    return Selection(slots(*shape), tf.zeros(shape, tf.int32), labels, raw_scores, tf.zeros(shape, tf.bool))


def _best_of(groups: list[Selection], scores: list[Tensor], count: int) -> Selection:
    return reorder(_joined(groups), top_k(tf.concat(scores, 1), count)[1])


def _joined(groups: list[Selection]) -> Selection:
    return Selection(*(tf.concat(fields, 1) for fields in zip(*groups, strict=True)))
