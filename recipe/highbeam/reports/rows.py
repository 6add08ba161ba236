"""What a report is made from. Job graphs import this, so it needs nothing heavy."""

from dataclasses import dataclass
from typing import Literal

SUFFIXES = ("csv", "md", "tex", "html")

Status = Literal["finished", "running", "waiting", "failed"]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One system, searched in one way, scored on one corpus."""

    system: str
    corpus: str
    metrics: tuple[str, ...]  # column headings, known before the score is
    score: str  # path of the score file, which is read only if the row is finished
    epoch: int | None = None
    search: str = ""
    status: Status = "finished"
    job: str = ""
    baseline: bool = False
    origins: tuple[tuple[str, str], ...] = ()  # (what, path), such as the config and the checkpoint
    training_scores: str | None = None
    attention: str | None = None
