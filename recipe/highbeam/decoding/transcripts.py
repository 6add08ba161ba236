"""What a search found for each utterance, and its files: text and n-best JSONL."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from highbeam.data.formats import Format
from highbeam.files import StrPath, read_lines, write_text

N_BEST_FORMAT = Format("n-best", 1)


class Candidate(NamedTuple):
    text: str
    labels: list[int]  # without the end label
    score: float
    raw_score: float
    finished: bool


class Transcript(NamedTuple):
    id: str
    hypotheses: list[Candidate]  # best first, at least one

    @property
    def text(self) -> str:
        return self.hypotheses[0].text


def text_lines(transcripts: Iterable[Transcript]) -> str:
    return "".join(f"{transcript.id}\t{transcript.text}\n" for transcript in transcripts)


def write_n_best(path: StrPath, transcripts: Iterable[Transcript]) -> None:
    """A line that names the format, then one for each utterance. JSON has no -inf, so that score is null."""

    def plain(candidate: Candidate) -> dict[str, Any]:
        return {name: None if value == -math.inf else value for name, value in candidate._asdict().items()}

    records = [{"format": "highbeam-n-best", "version": 1}]
    records += [{"id": each.id, "hypotheses": list(map(plain, each.hypotheses))} for each in transcripts]
    write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def read_n_best(path: StrPath) -> Iterator[Transcript]:
    lines = read_lines(path)
    next(lines)
    for record in map(json.loads, lines):
        stored = [{name: -math.inf if v is None else v for name, v in each.items()} for each in record["hypotheses"]]
        yield Transcript(record["id"], [Candidate(**each) for each in stored])
