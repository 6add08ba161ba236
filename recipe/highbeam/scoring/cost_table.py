"""The cheapest path through two lattices, with sclite's choice among equally cheap ones.

Cell (a, b) of the table is the cheapest way to have passed reference arc a and hypothesis arc b. Cells on one
anti-diagonal do not depend on each other, so NumPy fills a whole anti-diagonal of many utterances at a time.
Costs are float32 because ties must round as they do in sclite.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, product

import numpy as np

from highbeam.scoring.lattice import START, UNREACHABLE, Lattice
from highbeam.scoring.options import COSTS, ScoringOptions
from highbeam.scoring.words import are_same, bare, is_fragment, is_optional

_EMPTY_ARC_COST = 0.001
_OPTIONAL_SHARE_OF_GAP = 2 / 3
_PAIR, _DELETE, _INSERT = 0, 1, 2

Column = tuple[str | None, str | None]  # a reference word and a hypothesis word; one may be missing


class _Side:
    """The references or the hypotheses of a batch, as arrays over [arc, utterance]."""

    def __init__(self, lattices: Sequence[Lattice], numbers: dict[str | None, int], options: ScoringOptions) -> None:
        self.lattices = lattices
        arcs = max(len(lattice.tokens) for lattice in lattices)
        self.words = np.full((arcs, len(lattices)), numbers[None], np.int32)
        self.before = np.full((max(lattice.fan_in for lattice in lattices), *self.words.shape), UNREACHABLE)
        self.before[0, START:] = np.arange(arcs - 1)[:, None]
        self.gap_costs = np.full(self.words.shape, COSTS[options.costs].gap, np.float32)
        for row, lattice in enumerate(lattices):
            tokens = lattice.tokens
            if options.optional_words:
                optional = [arc for arc, token in enumerate(tokens) if is_optional(token, options)]
                self.gap_costs[optional, row] = COSTS[options.costs].gap * _OPTIONAL_SHARE_OF_GAP
                tokens = [token and bare(token, options) for token in tokens]
            self.words[: len(tokens), row] = [numbers[token] for token in tokens]
            for arc, before in lattice.joins.items():
                self.before[: len(before), arc, row] = before
        self.empty = self.words == numbers[None]
        self.gap_costs[self.empty] = _EMPTY_ARC_COST


class CostTable:
    """Costs over [reference arc, hypothesis arc, utterance], and the move into each cell."""

    def __init__(self, references: Sequence[Lattice], hypotheses: Sequence[Lattice], options: ScoringOptions) -> None:
        numbers: dict[str | None, int] = defaultdict(count().__next__)
        self._said, self._heard = said, heard = _Side(references, numbers, options), _Side(hypotheses, numbers, options)
        # Until a cell is filled, it holds the cost of putting its two words into one column.
        self._costs = (said.words[:, None] != heard.words[None]) * np.float32(COSTS[options.costs].substitution)
        self._costs[said.empty[:, None] | heard.empty[None]] = np.inf
        if options.fragments:
            self._match_fragments(options)
        self._costs[START, START] = 0
        self._moves = np.zeros(self._costs.shape, np.int8)
        self._fill()

    def best_path(self, row: int) -> list[Column]:
        reference, hypothesis = self._said.lattices[row], self._heard.lattices[row]
        columns = []
        a, b = self._cheapest(reference.ends, hypothesis.ends, row)
        while a > START or b > START:
            move = self._moves.item(a, b, row)
            said, before_a = (None, [a]) if move == _INSERT else (reference.tokens[a], reference.before(a))
            heard, before_b = (None, [b]) if move == _DELETE else (hypothesis.tokens[b], hypothesis.before(b))
            if said or heard:
                columns.append((said, heard))
            a, b = self._cheapest(before_a, before_b, row)
        return columns[::-1]

    def _cheapest(self, reference_arcs: list[int], hypothesis_arcs: list[int], row: int) -> tuple[int, int]:
        if len(reference_arcs) == len(hypothesis_arcs) == 1:
            return reference_arcs[0], hypothesis_arcs[0]
        return min(product(reference_arcs, hypothesis_arcs), key=lambda cell: self._costs.item(*cell, row))

    def _match_fragments(self, options: ScoringOptions) -> None:
        for row, lattices in enumerate(zip(self._said.lattices, self._heard.lattices, strict=True)):
            said, heard = ([(arc, word) for arc, word in enumerate(side.tokens) if word] for side in lattices)
            cut_said, cut_heard = ([arc for arc in side if is_fragment(arc[1], options)] for side in (said, heard))
            for (a, first), (b, second) in chain(product(cut_said, heard), product(said, cut_heard)):
                if are_same(first, second, options):
                    self._costs[a, b, row] = 0

    def _fill(self) -> None:
        said, heard = self._said, self._heard
        height, width, rows = self._costs.shape
        costs, moves = self._costs.reshape(-1), self._moves.reshape(-1)
        # A cell's place in the flat table is an offset for its reference arc plus one for its hypothesis arc.
        here_said = np.arange(height)[:, None] * (width * rows) + np.arange(rows)
        before_said = said.before * (width * rows) + np.arange(rows)
        here_heard, before_heard = np.arange(width)[:, None] * rows, heard.before * rows
        for diagonal in range(2 * START + 1, height + width - 1):
            low, high = max(START, diagonal - width + 1), min(height, diagonal)
            a, b = slice(low, high), slice(diagonal - low, diagonal - high, -1)
            cells = here_said[a] + here_heard[b]
            paired = costs.take(before_said[:, None, a] + before_heard[None, :, b]).min((0, 1)) + costs.take(cells)
            deleted = costs.take(before_said[:, a] + here_heard[b]).min(0) + said.gap_costs[a]
            inserted = costs.take(here_said[a] + before_heard[:, b]).min(0) + heard.gap_costs[b]
            gapped = np.minimum(deleted, inserted)
            moves[cells] = np.where(paired <= gapped, _PAIR, np.where(deleted < inserted, _DELETE, _INSERT))
            costs[cells] = np.minimum(paired, gapped)
