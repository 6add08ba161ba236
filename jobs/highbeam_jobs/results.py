"""The results of an experiment as tables and a page."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from highbeam.files import write_text
from highbeam.reports.rows import SUFFIXES, Row, Status
from highbeam_sis.api import Job, Task, tk


@dataclass(frozen=True, kw_only=True)
class ResultRow:
    """A row of the table while the graph is built, when its files may not exist yet. See `reports.rows.Row`."""

    system: str
    epoch: int | tk.Variable | None
    corpus: str
    search: str
    metrics: tuple[str, ...]
    baseline: bool
    job: str
    score: tk.Path
    origins: tuple[tuple[str, tk.Path], ...]
    training_scores: tk.Path | None
    attention: tk.Path | None

    def resolve(self, status: Status, epoch_known: bool = True) -> Row:
        epoch = self.epoch
        if isinstance(epoch, tk.Variable):
            epoch = epoch.get() if epoch_known else None
        return Row(
            system=self.system,
            epoch=epoch,
            corpus=self.corpus,
            search=self.search,
            metrics=self.metrics,
            status=status,
            job=self.job,
            score=self.score.get_path(),
            baseline=self.baseline,
            origins=tuple((name, path.get_path()) for name, path in self.origins),
            training_scores=_if_written(self.training_scores),
            attention=_if_written(self.attention),
        )


def _if_written(path: tk.Path | None) -> str | None:
    return path.get_path() if path is not None and os.path.exists(path.get_path()) else None


class ResultsJob(Job):
    """Writes `out_files[suffix]` for "csv", "md", "tex" and "html"."""

    def __init__(self, title: str, rows: Sequence[ResultRow]) -> None:
        self.title = title
        self.rows = rows

        self.out_files = {suffix: self.output_path(f"results.{suffix}") for suffix in SUFFIXES}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({"title": parsed_args["title"], "rows": [vars(row) for row in parsed_args["rows"]]})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from highbeam.reports.report import Report

        report = Report(self.title, [row.resolve("finished") for row in self.rows])
        for suffix, path in self.out_files.items():
            write_text(path.get_path(), report.render(suffix))
