"""What a search returns: tensors from the compiled program, and plain hypotheses on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Nest, Tensor


class Trellis(NamedTuple):
    """Each step's beam, [batch, steps, width]. A slot that took no label at a step scores -inf there."""

    labels: Tensor
    parents: Tensor  # slot in the step before
    raw_scores: Tensor


class SearchResult(NamedTuple):
    """[batch, beam] unless noted, best first. Empty slots score -inf; all is 0 past a hypothesis's last step."""

    labels: Tensor  # [batch, beam, steps]
    lengths: Tensor  # without the label that ended the hypothesis
    scores: Tensor  # +inf if the model gave NaN or +inf
    raw_scores: Tensor
    finished: Tensor
    steps: Tensor  # with the label that ended the hypothesis
    step_scores: Tensor  # [batch, beam, steps]: sums to the raw score
    records: Nest = ()  # [batch, beam, steps, ...]
    final_state: Nest = None  # [batch, beam, ...] after the last step, with None for pinned parts
    attention: Tensor = None  # [batch, beam, steps, source]
    trellis: Trellis | None = None
    frames: Tensor = None  # [batch, beam, steps]: where each label lies, in a result without blanks


class Hypothesis(NamedTuple):
    labels: list[int]  # without the end label
    score: float
    raw_score: float
    finished: bool


def hypotheses(
    result: SearchResult, n_best: int | None = None, ids: Sequence[str] | None = None
) -> list[list[Hypothesis]]:
    """For each sequence, up to `n_best` hypotheses, best first. With `ids`, later rows are filler and left out.

    A sequence for which nothing was possible gets one empty, unfinished hypothesis that scores -inf.
    """
    wanted = np.s_[: None if ids is None else len(ids), :n_best]
    fields = (result.labels, result.lengths, result.scores, result.raw_scores, result.finished)
    labels, lengths, scores, raw_scores, finished = (np.asarray(field)[wanted] for field in fields)
    for row in np.flatnonzero(~(scores < math.inf).all(1)).tolist():
        name = f"row {row}" if ids is None else repr(ids[row])
        raise HighbeamError(f"Search met NaN or +inf in the scores of {name}. Check that input and the weights.")
    columns = (labels[..., : lengths.max(initial=0)], lengths, scores, raw_scores, finished)
    return [
        [
            Hypothesis(taken[:length], score, raw_score, is_finished)
            for taken, length, score, raw_score, is_finished in zip(*row, strict=True)
            if score > -math.inf
        ]
        or [Hypothesis([], -math.inf, -math.inf, False)]
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]
