"""What scoring found, as a value and as a file."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from highbeam.data.formats import Format
from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam.scoring import resampling
from highbeam.scoring.alignment import Alignment
from highbeam.scoring.metrics import formula

SCORE_FORMAT = Format("score", 1)


class Measurement(NamedTuple):
    """One metric on one corpus. Rates are in per cent, and None where they are undefined."""

    metric: str
    value: float | None
    ci_low: float | None
    ci_high: float | None
    signature: str  # the settings that a value depends on
    edits: dict[str, int]  # sentences, and for error rates words, substitutions, ...
    speakers: dict[str, dict[str, float | None]]  # each speaker's `value` and edits
    statistics: list[list[float]]  # [count][utterance in the order of ids], for paired tests


class Confusion(NamedTuple):
    reference: str  # empty for an insertion
    hypothesis: str  # empty for a deletion
    times: int


@dataclass(frozen=True)
class Score:
    utterances: int
    references_digest: str
    measurements: dict[str, Measurement]  # by column heading
    confusions: list[Confusion]  # the commonest first
    worst: dict[str, Alignment]  # by id, most errors first

    def compare(self, baseline: "Score", label: str) -> resampling.Comparison:
        """A paired test of one measurement against the baseline's."""
        if not self.is_comparable(baseline, label):
            raise HighbeamError(f"Cannot compare {label}: the baseline was scored on other references or settings.")
        ours, theirs = self.measurements[label], baseline.measurements[label]
        return resampling.compare(np.array(ours.statistics).T, np.array(theirs.statistics).T, formula(ours.metric))

    def is_comparable(self, other: "Score", label: str) -> bool:
        ours, theirs = self.measurements[label], other.measurements.get(label)
        return (
            theirs is not None
            and (ours.metric, ours.signature) == (theirs.metric, theirs.signature)
            and self.references_digest == other.references_digest
        )

    def write(self, path: StrPath) -> None:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        stored["measurements"] = {label: measured._asdict() for label, measured in self.measurements.items()}
        SCORE_FORMAT.write(path, stored)

    @classmethod
    def read(cls, path: StrPath) -> "Score":
        stored = SCORE_FORMAT.read(path)
        try:
            return cls(
                stored["utterances"],
                stored["references_digest"],
                {label: Measurement(**measured) for label, measured in stored["measurements"].items()},
                [Confusion(*confusion) for confusion in stored["confusions"]],
                {
                    name: Alignment(ops, tuple(said), tuple(heard))
                    for name, (ops, said, heard) in stored["worst"].items()
                },
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HighbeamError(f"{path}: the score file is damaged ({error!r}).") from None
