"""Choosing a search's scales by their score on dev data."""

import csv
import io
import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from highbeam.data.batching import BatchLimits
from highbeam.data.dataset import Dataset
from highbeam.decoding.batches import LIMITS
from highbeam.decoding.searcher import Searcher
from highbeam.decoding.transcripts import text_lines
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, write_text
from highbeam.scoring.evaluation import score_files
from highbeam.scoring.metrics import HIGHER_IS_BETTER
from highbeam.scoring.options import ScoringOptions

log = logging.getLogger(__name__)


class Trial(NamedTuple):
    scales: dict[str, float]
    values: dict[str, float]  # by the heading of each metric


def sweep(
    searcher: Searcher,
    dataset: Dataset,
    reference: StrPath,
    metrics: Mapping[str, str],
    options: ScoringOptions | None = None,
    limits: BatchLimits = LIMITS,
) -> list[Trial]:
    """Score each combination of the candidates just as the test output will be scored."""
    trials = []
    with tempfile.TemporaryDirectory() as folder:
        hypotheses = Path(folder) / "hypotheses.txt"
        for scales, searched in searcher.sweep(dataset, limits):
            write_text(hypotheses, text_lines(searched.transcripts))
            measurements = score_files(reference, hypotheses, metrics, options).score.measurements
            values = {heading: each.value for heading, each in measurements.items() if each.value is not None}
            if len(values) < len(measurements):
                raise HighbeamError(f"{reference}: its texts are empty, so there is no score to tune by.")
            trials.append(Trial(scales, values))
    return trials


def best_trial(trials: Sequence[Trial], metrics: Mapping[str, str]) -> Trial:
    """The best by the first metric. A tie goes to the next metric, and then to the earlier trial."""
    signs = {heading: -1 if metric in HIGHER_IS_BETTER else 1 for heading, metric in metrics.items()}
    best = min(trials, key=lambda trial: [sign * trial.values[heading] for heading, sign in signs.items()])
    log.info("Best of %d: %s", len(trials), ", ".join(f"{k} {v:.4g}" for k, v in (best.scales | best.values).items()))
    for name, value in best.scales.items():
        tried = {trial.scales[name] for trial in trials}
        if len(tried) > 1 and value and value in (min(tried), max(tried)):
            log.warning("The best %s, %s, is at the edge of its candidates. A better one may lie beyond.", name, value)
    return best


def write_trials(path: StrPath, trials: Sequence[Trial]) -> None:
    table = io.StringIO()
    rows = [[*trial.scales.values(), *(round(value, 4) for value in trial.values.values())] for trial in trials]
    csv.writer(table, lineterminator="\n").writerows([[*trials[0].scales, *trials[0].values], *rows])
    write_text(path, table.getvalue())
