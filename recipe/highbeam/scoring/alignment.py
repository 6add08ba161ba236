"""The cheapest alignment of hypotheses with references, with sclite's choice among equally cheap ones.

Both sides may hold alternations, so each is a lattice of arcs, and cell (a, b) of the cost table is the cheapest way
to have passed arcs a and b. Cells on one anti-diagonal do not depend on each other, so NumPy fills a whole
anti-diagonal of many utterances at a time. Costs are float32 because ties must round as they do in sclite.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, product
from typing import NamedTuple

import numpy as np

from highbeam.errors import HighbeamError
from highbeam.scoring.options import COSTS, ScoringOptions
from highbeam.scoring.pairs import Pair
from highbeam.scoring.text import Alternation, Text, any_of, is_plain

MAX_CELLS = 400_000_000  # per utterance, at 5 bytes each

_BATCH_CELLS = 1_000_000
_EMPTY_ARC_COST = 0.001
_OPTIONAL_SHARE_OF_GAP = 2 / 3
_UNREACHABLE, _START, _FIRST = 0, 1, 2  # arcs; padding follows the unreachable one
_DIAGONAL, _DELETE, _INSERT = 0, 1, 2


class Alignment(NamedTuple):
    """`operations` has a letter per column: Correct, Substituted, Deleted or Inserted.

    `d` and `i` stand for an optional word that only one side has, which counts as correct.
    """

    operations: str
    reference: tuple[str, ...]  # the path taken through any alternations
    hypothesis: tuple[str, ...]

    @property
    def errors(self) -> int:
        return sum(map(self.operations.count, "SDI"))

    def columns(self) -> Iterator[tuple[str, str, str]]:
        """(operation, reference token, hypothesis token), with "" where a side has none."""
        said, heard = iter(self.reference), iter(self.hypothesis)
        for operation in self.operations:
            yield operation, "" if operation in "Ii" else next(said), "" if operation in "Dd" else next(heard)


@dataclass(slots=True)
class _Lattice:
    tokens: list[str | None] = field(default_factory=lambda: [None] * _FIRST)  # per arc; None is no word
    joins: dict[int, list[int]] = field(default_factory=dict)  # predecessors, unless that is just the arc before
    ends: list[int] = field(default_factory=lambda: [_START])

    @classmethod
    def of(cls, text: Text) -> "_Lattice":
        lattice = cls()
        lattice.ends = lattice._extend(text, lattice.ends)
        return lattice

    @property
    def fan_in(self) -> int:
        return max(map(len, self.joins.values()), default=1)

    def before(self, arc: int) -> list[int]:
        return self.joins.get(arc) or [arc - 1]

    def _extend(self, text: Sequence[str | Alternation | None], ends: list[int]) -> list[int]:
        for item in text:
            if isinstance(item, Alternation):
                ends = [end for option in item.options for end in self._extend(option or [None], ends)]
            else:
                arc = len(self.tokens)
                self.tokens.append(item)
                if ends != [arc - 1]:
                    self.joins[arc] = ends
                ends = [arc]
        return ends


class _Problem(NamedTuple):
    position: int
    reference: _Lattice
    hypothesis: _Lattice
    prefix: tuple[str, ...]  # words that both sides start and end with, left out of the table
    suffix: tuple[str, ...]


def align(pairs: Sequence[Pair], options: ScoringOptions) -> list[Alignment]:
    """Align the tokens of each pair. Of several references the closest is taken, and of equally close the first."""
    alignments: dict[int, Alignment] = {}
    problems = []
    for position, pair in enumerate(pairs):
        if pair.hypothesis in pair.references and is_plain(pair.hypothesis):
            words = _words(pair.hypothesis)
            alignments[position] = Alignment("C" * len(words), words, words)
        else:
            problems.append(_pose(position, pair, may_trim=not (options.optional_words or options.fragments)))
    for batch in _batches(problems):
        table = _Table(batch, options)
        for row, problem in enumerate(batch):
            alignments[problem.position] = table.trace_back(row, problem)
    return [alignments[position] for position in range(len(pairs))]


def _words(text: Text) -> tuple[str, ...]:
    return text  # type: ignore[return-value]


def _pose(position: int, pair: Pair, may_trim: bool) -> _Problem:
    said, heard = any_of(pair.references), pair.hypothesis
    head = tail = 0
    if may_trim and is_plain(said) and is_plain(heard):
        tail = _shared_start(said[::-1], heard[::-1])
        head = _shared_start(said[: len(said) - tail], heard[: len(heard) - tail])
    reference, hypothesis = (_Lattice.of(text[head : len(text) - tail]) for text in (said, heard))
    if len(reference.tokens) * len(hypothesis.tokens) * reference.fan_in * hypothesis.fan_in > MAX_CELLS:
        raise HighbeamError(
            f"Utterance {pair.id!r} is too long to align: {len(reference.tokens) - _FIRST:,} against "
            f"{len(hypothesis.tokens) - _FIRST:,} tokens, where about {int(MAX_CELLS**0.5):,} each is the limit, and "
            "fewer with alternations. Split it into segments."
        )
    return _Problem(position, reference, hypothesis, _words(said[:head]), _words(said[len(said) - tail :]))


def _shared_start(first: Text, second: Text) -> int:
    differences = (index for index, a, b in zip(count(), first, second) if a != b)
    return next(differences, min(len(first), len(second)))


def _batches(problems: list[_Problem]) -> Iterator[list[_Problem]]:
    """Problems of like shape together, so that little of a table is padding."""
    shapes = [
        (
            problem.reference.fan_in,
            problem.hypothesis.fan_in,
            len(problem.reference.tokens),
            len(problem.hypothesis.tokens),
        )
        for problem in problems
    ]
    batch: list[_Problem] = []
    padded = (0, 0, 0, 0)
    for shape, problem in sorted(
        zip(shapes, problems, strict=True), key=lambda entry: (entry[0][:2], max(entry[0][2:]))
    ):
        padded = tuple(map(max, padded, shape))
        if batch and (len(batch) + 1) * math.prod(padded) > _BATCH_CELLS:
            yield batch
            batch, padded = [], shape
        batch.append(problem)
    if batch:
        yield batch


class _Side:
    """One side of a batch as arrays over [arc, utterance]."""

    def __init__(self, lattices: list[_Lattice], numbers: dict[str | None, int], options: ScoringOptions) -> None:
        arcs = max(len(lattice.tokens) for lattice in lattices)
        self.words = np.zeros((arcs, len(lattices)), np.int32)
        self.before = np.full((max(lattice.fan_in for lattice in lattices), *self.words.shape), _UNREACHABLE)
        self.before[0, _START:] = np.arange(arcs - 1)[:, None]
        gap = COSTS[options.costs].gap
        self.gap_costs = np.full(self.words.shape, gap, np.float32)
        for row, lattice in enumerate(lattices):
            tokens = lattice.tokens
            if options.optional_words:
                optional = [arc for arc, token in enumerate(tokens) if is_optional(token)]
                self.gap_costs[optional, row] = gap * _OPTIONAL_SHARE_OF_GAP
                tokens = [token and _bare(token, options) for token in tokens]
            self.words[: len(tokens), row] = [numbers[token] for token in tokens]
            for arc, before in lattice.joins.items():
                self.before[: len(before), arc, row] = before
        self.gap_costs[self.words == numbers[None]] = _EMPTY_ARC_COST


class _Table:
    """The filled cost table of a batch, [reference arc, hypothesis arc, utterance], and the move into each cell."""

    def __init__(self, batch: list[_Problem], options: ScoringOptions) -> None:
        self.options = options
        numbers: dict[str | None, int] = defaultdict(count().__next__)
        said = _Side([problem.reference for problem in batch], numbers, options)
        heard = _Side([problem.hypothesis for problem in batch], numbers, options)
        # Until a cell is filled, it holds the cost of putting its two words into one column.
        substitution = np.float32(COSTS[options.costs].substitution)
        self.costs = (said.words[:, None] != heard.words[None]) * substitution
        self.costs[(said.words == numbers[None])[:, None] | (heard.words == numbers[None])[None]] = np.inf
        if options.fragments:
            self._match_fragments(batch)
        self.costs[_UNREACHABLE] = self.costs[:, _UNREACHABLE] = np.inf
        self.costs[_START, _START] = 0
        self.moves = np.zeros(self.costs.shape, np.int8)
        self._fill(said, heard)

    def _match_fragments(self, batch: list[_Problem]) -> None:
        for row, problem in enumerate(batch):
            said, heard = (
                [(arc, _bare(token, self.options)) for arc, token in enumerate(lattice.tokens) if token]
                for lattice in (problem.reference, problem.hypothesis)
            )
            cut_said, cut_heard = ([entry for entry in side if _is_fragment(entry[1])] for side in (said, heard))
            for (a, first), (b, second) in chain(product(cut_said, heard), product(said, cut_heard)):
                if _same(first, second, self.options):
                    self.costs[a, b, row] = 0

    def _fill(self, said: _Side, heard: _Side) -> None:
        height, width, rows = self.costs.shape
        costs, moves = self.costs.reshape(-1), self.moves.reshape(-1)
        # A cell's place in the flat table is the sum of an offset for its reference arc and one for its hypothesis arc.
        here_said = np.arange(height)[:, None] * (width * rows) + np.arange(rows)
        before_said = said.before * (width * rows) + np.arange(rows)
        here_heard, before_heard = np.arange(width)[:, None] * rows, heard.before * rows
        for diagonal in range(2 * _START + 1, height + width - 1):
            low, high = max(_START, diagonal - width + 1), min(height, diagonal)
            a, b = slice(low, high), slice(diagonal - low, diagonal - high, -1)
            cells = here_said[a] + here_heard[b]
            paired = costs.take(before_said[:, None, a] + before_heard[None, :, b]).min((0, 1)) + costs.take(cells)
            deleted = costs.take(before_said[:, a] + here_heard[b]).min(0) + said.gap_costs[a]
            inserted = costs.take(here_said[a] + before_heard[:, b]).min(0) + heard.gap_costs[b]
            gapped = np.minimum(deleted, inserted)
            moves[cells] = np.where(paired <= gapped, _DIAGONAL, np.where(deleted < inserted, _DELETE, _INSERT))
            costs[cells] = np.minimum(paired, gapped)

    def trace_back(self, row: int, problem: _Problem) -> Alignment:
        reference, hypothesis, options = problem.reference, problem.hypothesis, self.options
        operations, said, heard = [], [], []
        a, b = self._cheapest(reference.ends, hypothesis.ends, row)
        while a > _START or b > _START:
            move = self.moves.item(a, b, row)
            first = reference.tokens[a] if move != _INSERT else None
            second = hypothesis.tokens[b] if move != _DELETE else None
            if first is not None and second is not None:
                operations.append("C" if _same(_bare(first, options), _bare(second, options), options) else "S")
            elif first is not None or second is not None:
                letter = "D" if move == _DELETE else "I"
                operations.append(letter.lower() if options.optional_words and is_optional(first or second) else letter)
            if first is not None:
                said.append(first)
            if second is not None:
                heard.append(second)
            a, b = self._cheapest(
                [a] if move == _INSERT else reference.before(a), [b] if move == _DELETE else hypothesis.before(b), row
            )
        prefix, suffix = problem.prefix, problem.suffix
        return Alignment(
            "C" * len(prefix) + "".join(reversed(operations)) + "C" * len(suffix),
            (*prefix, *reversed(said), *suffix),
            (*prefix, *reversed(heard), *suffix),
        )

    def _cheapest(self, reference_arcs: list[int], hypothesis_arcs: list[int], row: int) -> tuple[int, int]:
        if len(reference_arcs) == len(hypothesis_arcs) == 1:
            return reference_arcs[0], hypothesis_arcs[0]
        return min(product(reference_arcs, hypothesis_arcs), key=lambda cell: self.costs.item(*cell, row))


def is_optional(token: str | None) -> bool:
    return token is not None and token.startswith("(") and token.endswith(")")


def _bare(token: str, options: ScoringOptions) -> str:
    return token[1:-1] if options.optional_words and is_optional(token) else token


def _is_fragment(word: str) -> bool:
    return len(word) > 1 and "-" in (word[0], word[-1])


def _same(first: str, second: str, options: ScoringOptions) -> bool:
    if options.fragments:
        for part, whole in ((first, second), (second, first)):
            if _is_fragment(part):
                return whole.endswith(part[1:]) if part.startswith("-") else whole.startswith(part[:-1])
    return first == second
