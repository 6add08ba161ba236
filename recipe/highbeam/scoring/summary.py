"""A score as text for people, and as JSON for scripts."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from highbeam.scoring.alignment import Alignment
from highbeam.scoring.metrics import UNITS
from highbeam.scoring.resampling import CONFIDENCE, Comparison, Estimate
from highbeam.scoring.score import Measurement, Score

JSON_VERSION = 1

_EDITS = ("substitutions", "deletions", "insertions")


def format_value(value: float | None, sign: str = "") -> str:
    return "undefined" if value is None else f"{value:{sign}.2f}"


def format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return "p undefined"
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def describe_edits(measured: Measurement) -> str:
    edits = measured.edits
    if measured.metric not in UNITS:
        return _count(edits["sentences"], "sentences")
    if measured.metric == "ser":
        return f"{edits['sentence_errors']:,} of {_count(edits['sentences'], 'sequences')} wrong"
    unit = UNITS[measured.metric]
    return f"{_count(edits[unit], unit)}: " + ", ".join(_count(edits[kind], kind) for kind in _EDITS)


def describe_comparison(comparison: Comparison) -> str:
    return f"{_with_interval(comparison.difference, '+')} against the baseline, {format_p_value(comparison.p_value)}"


def describe_pairing(utterances: int, formats: Sequence[str]) -> str:
    how = "line by line" if "plain" in formats else "by time" if "ctm" in formats else "by id"
    return f"{_count(utterances, 'utterances')}, matched {how} ({' against '.join(formats)})"


def overview(score: Score, comparisons: Mapping[str, Comparison]) -> str:
    lines = []
    for label, measured in score.measurements.items():
        indent = " " * (cell_len(label) + 1)
        lines.append(f"{label} {_with_interval(Estimate(measured.value, measured.ci_low, measured.ci_high))}")
        if label in comparisons:
            lines.append(indent + describe_comparison(comparisons[label]))
        lines += [indent + describe_edits(measured), indent + measured.signature]
    return "\n".join(lines)


def speaker_table(score: Score) -> str:
    first = next(iter(score.measurements.values()))
    if not first.speakers:
        return "No table of speakers: not every utterance has a speaker."
    counts = ["sentences", *([UNITS[first.metric], *_EDITS] if first.metric in UNITS else [])]
    rows = [["speaker", *counts, *score.measurements]]
    for speaker, found in first.speakers.items():
        values = [format_value(measured.speakers[speaker]["value"]) for measured in score.measurements.values()]
        rows.append([speaker, *(str(found[name]) for name in counts), *values])
    return _columns(rows, left_aligned=1)


def confusion_table(score: Score) -> str:
    rows = [[said or "(inserted)", heard or "(deleted)", str(times)] for said, heard, times in score.confusions]
    return _columns([["reference", "hypothesis", "times"], *rows], left_aligned=2)


def alignment_listing(alignments: Mapping[str, Alignment]) -> str:
    blocks = []
    for name, alignment in alignments.items():
        columns = [("ref:", "hyp:", "")]
        columns += [(said or "*", heard or "*", edit * (edit in "SDI")) for edit, said, heard in alignment.columns()]
        blocks.append(f"{name}\n{_columns([list(row) for row in zip(*columns, strict=True)], len(columns), gap=' ')}")
    return "\n\n".join(blocks)


def as_json(score: Score, comparisons: Mapping[str, Comparison]) -> dict[str, Any]:
    """Every metric under `metrics`. The top level repeats their values, and the counts of the first."""
    metrics = {}
    for label, measured in score.measurements.items():
        entry = {name: getattr(measured, name) for name in ("value", "ci_low", "ci_high", "signature")}
        metrics[measured.metric] = {**entry, **measured.edits, "speakers": measured.speakers}
        if label in comparisons:
            difference, p_value = comparisons[label]
            interval = {"ci_low": difference.ci_low, "ci_high": difference.ci_high}
            metrics[measured.metric]["baseline"] = {"difference": difference.value, **interval, "p_value": p_value}
    first = next(iter(score.measurements.values()))
    return {
        "version": JSON_VERSION,
        **first.edits,
        **{name: entry["value"] for name, entry in metrics.items()},
        "ci_low": first.ci_low,
        "ci_high": first.ci_high,
        "metrics": metrics,
    }


def _count(number: int, plural: str) -> str:
    return f"{number:,} {plural.removesuffix('s') if number == 1 else plural}"


def _with_interval(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (format_value(number, sign) for number in estimate)
    return value if estimate.ci_low is None else f"{value} ({CONFIDENCE:.0%} interval {low} to {high})"


def _columns(rows: list[list[str]], left_aligned: int, gap: str = "  ") -> str:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        spaces = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (
            cell + space if index < left_aligned else space + cell
            for index, (cell, space) in enumerate(zip(row, spaces, strict=True))
        )
        lines.append(gap.join(cells).rstrip())
    return "\n".join(lines)
