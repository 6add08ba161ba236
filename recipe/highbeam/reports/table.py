"""The numbers of a report: tidy, and arranged with a line per system and a column per corpus and metric."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import pandas as pd

from highbeam.reports.rows import Row
from highbeam.scoring.metrics import HIGHER_IS_BETTER
from highbeam.scoring.resampling import CONFIDENCE, Comparison
from highbeam.scoring.score import Measurement, Score
from highbeam.scoring.summary import format_value

TIDY_COLUMNS = ["system", "epoch", "corpus", "search", "metric", "value", "ci_low", "ci_high", "status", "job"]
SIGNIFICANCE = 0.05
SIGNIFICANT, INCOMPARABLE, BASELINE = "†", "‡", "*"

_NOTES = {
    BASELINE: "the baseline.",
    SIGNIFICANT: f"differs from the baseline with p < {SIGNIFICANCE} (paired randomisation test).",
    INCOMPARABLE: "not tested: the baseline has other references, metrics or settings, or is unfinished.",
}
_KEYS = ("system", "epoch", "search")


@dataclass
class Cell:
    row: Row
    position: int  # of the row
    metric: str
    measured: Measurement | None = None  # None while unfinished
    comparison: Comparison | None = None
    mark: str = ""
    best: bool = False

    @property
    def value(self) -> float | None:
        return None if self.measured is None else self.measured.value

    @property
    def text(self) -> str:
        return self.row.status if self.measured is None else format_value(self.value)

    @property
    def interval(self) -> str:
        if self.measured is None or self.measured.ci_low is None:
            return ""
        return f"[{format_value(self.measured.ci_low)}, {format_value(self.measured.ci_high)}]"


@dataclass
class Line:
    keys: list[str]
    cells: list[Cell | None]  # one per column; None where nothing was asked for


class Table:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._baselines = {row.corpus: row for row in rows if row.baseline}
        self.scores = [_read(_Stored.at(row.score)) if row.status == "finished" else None for row in rows]
        self.cells = [self._cell(position, metric) for position, row in enumerate(rows) for metric in row.metrics]
        self.key_names = [name for name in _KEYS if any(getattr(row, name) not in (None, "") for row in rows)]
        corpora = list(dict.fromkeys(row.corpus for row in rows))
        columns = dict.fromkeys((cell.row.corpus, cell.metric) for cell in self.cells)
        self.columns = sorted(columns, key=lambda column: corpora.index(column[0]))
        self.lines = self._arrange()
        for column in zip(*(line.cells for line in self.lines), strict=True):
            _mark_best([cell for cell in column if cell is not None])

    @property
    def corpora(self) -> dict[str, int]:
        """How many columns each corpus spans."""
        return Counter(corpus for corpus, _ in self.columns)

    @property
    def legend(self) -> str:
        return f"Per cent, with {CONFIDENCE:.0%} bootstrap intervals."

    @property
    def notes(self) -> dict[str, str]:
        marks = {cell.mark for cell in self.cells}
        if BASELINE in marks:
            marks.add(SIGNIFICANT)  # its absence from a cell says something too
        return {mark: note for mark, note in _NOTES.items() if mark in marks}

    def tidy(self) -> pd.DataFrame:
        records = []
        for cell in self.cells:
            row, measured = cell.row, cell.measured
            numbers = (None,) * 3 if measured is None else (measured.value, measured.ci_low, measured.ci_high)
            records.append((row.system, row.epoch, row.corpus, row.search, cell.metric, *numbers, row.status, row.job))
        frame = pd.DataFrame.from_records(records, columns=TIDY_COLUMNS)
        return frame.astype({"epoch": "Int64", "value": float, "ci_low": float, "ci_high": float})

    def _cell(self, position: int, metric: str) -> Cell:
        row, score = self.rows[position], self.scores[position]
        if score is None:
            return Cell(row, position, metric)
        cell = Cell(row, position, metric, score.measurements[metric])
        baseline = self._baselines.get(row.corpus)
        if row.baseline:
            cell.mark = BASELINE
        elif baseline is not None:
            if baseline.status == "finished":
                cell.comparison = _compare(_Stored.at(row.score), _Stored.at(baseline.score), metric)
            if cell.comparison is None or cell.comparison.p_value is None:
                cell.mark = INCOMPARABLE
            elif cell.comparison.p_value < SIGNIFICANCE:
                cell.mark = SIGNIFICANT
        return cell

    def _arrange(self) -> list[Line]:
        lines: dict[tuple[tuple[str, ...], int], Line] = {}
        # Labels can coincide, as when the best epoch turns out to be the last. Neither result may hide the other.
        repeats: Counter[tuple[tuple[str, ...], int]] = Counter()
        for cell in self.cells:
            keys = tuple("" if (key := getattr(cell.row, name)) is None else str(key) for name in self.key_names)
            column = self.columns.index((cell.row.corpus, cell.metric))
            line = lines.setdefault((keys, repeats[keys, column]), Line(list(keys), [None] * len(self.columns)))
            line.cells[column] = cell
            repeats[keys, column] += 1
        return list(lines.values())


class _Stored(NamedTuple):
    """One state of a score file. A live report is rebuilt often, and most of its rows have not changed."""

    path: str
    modified: int

    @classmethod
    def at(cls, path: str) -> "_Stored":
        return cls(path, os.stat(path).st_mtime_ns)


@cache
def _read(stored: _Stored) -> Score:
    return Score.read(stored.path)


@cache
def _compare(system: _Stored, baseline: _Stored, metric: str) -> Comparison | None:
    ours, theirs = _read(system), _read(baseline)
    return ours.compare(theirs, metric) if ours.is_comparable(theirs, metric) else None


def _mark_best(column: list[Cell]) -> None:
    merits = [
        (cell.measured.value if cell.measured.metric in HIGHER_IS_BETTER else -cell.measured.value, cell)
        for cell in column
        if cell.measured is not None and cell.measured.value is not None
    ]
    if len(merits) > 1:
        _, best = max(merits, key=lambda entry: entry[0])
        for _, cell in merits:
            cell.best = cell.text == best.text
