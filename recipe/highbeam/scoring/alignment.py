"""Aligning hypotheses with references. Either side may hold alternations."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple, cast

from highbeam.errors import HighbeamError
from highbeam.scoring.cost_table import Column, CostTable
from highbeam.scoring.lattice import Lattice
from highbeam.scoring.options import ScoringOptions
from highbeam.scoring.pairs import Pair
from highbeam.scoring.text import Text, any_of, is_plain
from highbeam.scoring.words import are_same, is_optional

MAX_CELLS = 400_000_000  # of one utterance's cost table, at 5 bytes each

_BATCH_CELLS = 1_000_000

Words = tuple[str, ...]


class Alignment(NamedTuple):
    """`operations` has a letter per column: Correct, Substituted, Deleted or Inserted.

    `d` and `i` stand for an optional word that only one side has, which counts as correct.
    """

    operations: str
    reference: Words  # the path taken through any alternations
    hypothesis: Words

    @property
    def errors(self) -> int:
        return sum(map(self.operations.count, "SDI"))

    def columns(self) -> Iterator[tuple[str, str, str]]:
        """(operation, reference token, hypothesis token), with "" where a side has none."""
        said, heard = iter(self.reference), iter(self.hypothesis)
        for operation in self.operations:
            yield operation, "" if operation in "Ii" else next(said), "" if operation in "Dd" else next(heard)


class _Problem(NamedTuple):
    position: int
    reference: Lattice
    hypothesis: Lattice
    shape: tuple[int, ...]  # the two fan-ins and the two lengths, whose product is the work
    prefix: Words  # what both sides start and end with, left out of the lattices
    suffix: Words


def align(pairs: Sequence[Pair], options: ScoringOptions) -> list[Alignment]:
    """Align the tokens of each pair. Of several references the closest is taken, and of equally close the first."""
    alignments: dict[int, Alignment] = {}
    problems = []
    for position, pair in enumerate(pairs):
        if pair.hypothesis in pair.references and is_plain(pair.hypothesis):
            words = cast(Words, pair.hypothesis)
            alignments[position] = Alignment("C" * len(words), words, words)
        else:
            problems.append(_pose(position, pair, options))
    for batch in _batches(problems):
        table = CostTable([problem.reference for problem in batch], [problem.hypothesis for problem in batch], options)
        for row, problem in enumerate(batch):
            alignments[problem.position] = _complete(table.best_path(row), problem, options)
    return [alignments[position] for position in range(len(pairs))]


def _pose(position: int, pair: Pair, options: ScoringOptions) -> _Problem:
    said, heard = any_of(pair.references), pair.hypothesis
    head = tail = 0
    # Equal ends can be matched at once, with the same counts, only if all words cost the same.
    if not (options.optional_words or options.fragments) and is_plain(said) and is_plain(heard):
        tail = _shared_start(said[::-1], heard[::-1])
        head = _shared_start(said[: len(said) - tail], heard[: len(heard) - tail])
    reference, hypothesis = (Lattice(text[head : len(text) - tail]) for text in (said, heard))
    shape = (reference.fan_in, hypothesis.fan_in, len(reference.tokens), len(hypothesis.tokens))
    if math.prod(shape) > MAX_CELLS:
        raise HighbeamError(
            f"Utterance {pair.id!r} is too long to align. The limit is about {math.isqrt(MAX_CELLS):,} tokens on each "
            "side, and lower with alternations. Split it into segments."
        )
    prefix, suffix = cast(Words, said[:head]), cast(Words, said[len(said) - tail :])
    return _Problem(position, reference, hypothesis, shape, prefix, suffix)


def _shared_start(first: Text, second: Text) -> int:
    differences = (index for index, a, b in zip(count(), first, second) if a != b)
    return next(differences, min(len(first), len(second)))


def _batches(problems: list[_Problem]) -> Iterator[list[_Problem]]:
    """Problems of like shape together, so that little of a table is padding."""
    batch: list[_Problem] = []
    padded: tuple[int, ...] = ()
    for problem in sorted(problems, key=lambda problem: (problem.shape[:2], max(problem.shape[2:]))):
        padded = tuple(map(max, padded, problem.shape)) if batch else problem.shape
        if batch and (len(batch) + 1) * math.prod(padded) > _BATCH_CELLS:
            yield batch
            batch, padded = [], problem.shape
        batch.append(problem)
    if batch:
        yield batch


def _complete(columns: list[Column], problem: _Problem, options: ScoringOptions) -> Alignment:
    operations = "".join(_operation(said, heard, options) for said, heard in columns)
    return Alignment(
        "C" * len(problem.prefix) + operations + "C" * len(problem.suffix),
        (*problem.prefix, *(said for said, _ in columns if said), *problem.suffix),
        (*problem.prefix, *(heard for _, heard in columns if heard), *problem.suffix),
    )


def _operation(said: str | None, heard: str | None, options: ScoringOptions) -> str:
    if said and heard:
        return "C" if are_same(said, heard, options) else "S"
    letter = "D" if said else "I"
    return letter.lower() if is_optional(said or heard, options) else letter
