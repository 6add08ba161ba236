"""What to measure and how. Job graphs import this, so it needs nothing heavy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from highbeam.errors import HighbeamError, suggest

METRICS = {
    "wer": "WER",
    "cer": "CER",
    "per": "PER",
    "ser": "SER",
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
}
FORMATS = ("corpus", "trn", "stm", "ctm", "kaldi", "tsv", "returnn", "plain")
NORMALIZATIONS = ("whisper-english", "whisper-basic", "spelled-digits")

Metrics = str | Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class Costs:
    substitution: float
    gap: float  # a deletion or an insertion


COSTS = {"sclite": Costs(substitution=4, gap=3), "uniform": Costs(substitution=1, gap=1)}


def _check_choice(what: str, name: str, valid: Sequence[str]) -> None:
    if name not in valid:
        raise HighbeamError(f"Unknown {what} {name!r}. {suggest(name, valid)}")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    costs: Literal["sclite", "uniform"] = "sclite"
    case_sensitive: bool | None = None  # None leaves it to each metric's convention
    normalization: str | None = None  # rewrites references and hypotheses alike
    optional_words: bool = False  # "(word)" may be left out; sclite's -D
    fragments: bool = False  # "wor-" and "-ord" match "word"; sclite's -F
    bleu_tokenizer: str = "13a"
    reference_format: str | None = None  # None recognises it
    hypothesis_format: str | None = None
    speaker_pattern: str = r"^[^-_]+(?=[-_])"  # finds the speaker in an id, for files that name no speakers

    def __post_init__(self) -> None:
        _check_choice("costs", self.costs, list(COSTS))
        if self.normalization is not None:
            _check_choice("normalization", self.normalization, NORMALIZATIONS)
            if self.optional_words or self.fragments:
                raise HighbeamError("A normalization removes the marks of optional words and fragments. Choose one.")
        for name in (self.reference_format, self.hypothesis_format):
            if name is not None:
                _check_choice("format", name, FORMATS)


# Papers on grapheme-to-phoneme conversion count the fewest edits, and their WER is the share of wrong words.
G2P_METRICS = {"PER": "per", "WER": "ser"}
G2P_OPTIONS = ScoringOptions(costs="uniform", case_sensitive=True)


def label_metrics(metrics: Metrics) -> dict[str, str]:
    """{column heading: metric}, from one metric, a list of them, or such a mapping."""
    if isinstance(metrics, str):
        metrics = [metrics]
    if not metrics:
        raise HighbeamError("Name at least one metric.")
    for name in metrics.values() if isinstance(metrics, Mapping) else metrics:
        _check_choice("metric", name.lower(), list(METRICS))
    if isinstance(metrics, Mapping):
        return {label: name.lower() for label, name in metrics.items()}
    return {METRICS[name.lower()]: name.lower() for name in metrics}
