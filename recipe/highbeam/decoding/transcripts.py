"""What a search found for each utterance, and its files: text, n-best JSONL and CTM."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from highbeam.data.corpus import Utterance
from highbeam.data.formats import Format
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines, write_text

N_BEST_FORMAT = Format("n-best", 1)


class Candidate(NamedTuple):
    text: str
    labels: list[int]  # without the end label
    score: float
    raw_score: float
    finished: bool


class Word(NamedTuple):
    text: str
    start: float  # seconds into the utterance
    end: float
    confidence: float


class Transcript(NamedTuple):
    id: str
    hypotheses: list[Candidate]  # best first, at least one
    words: Sequence[Word] | None = None  # of the best, if word times were asked for

    @property
    def text(self) -> str:
        return self.hypotheses[0].text


def text_lines(transcripts: Iterable[Transcript]) -> str:
    return "".join(f"{transcript.id}\t{transcript.text}\n" for transcript in transcripts)


def write_n_best(path: StrPath, transcripts: Iterable[Transcript]) -> None:
    """A line that names the format, then one for each utterance. JSON has no -inf, so that score is null."""

    def record(transcript: Transcript) -> dict[str, Any]:
        hypotheses = [_replaced(each._asdict(), -math.inf, None) for each in transcript.hypotheses]
        words = {} if transcript.words is None else {"words": [word._asdict() for word in transcript.words]}
        return {"id": transcript.id, "hypotheses": hypotheses, **words}

    records = [N_BEST_FORMAT.header, *map(record, transcripts)]
    write_text(path, "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records))


def read_n_best(path: StrPath) -> Iterator[Transcript]:
    lines = read_lines(path)
    N_BEST_FORMAT.parse(next(lines, ""), path)
    for record in map(json.loads, lines):
        hypotheses = [Candidate(**_replaced(each, None, -math.inf)) for each in record["hypotheses"]]
        words = [Word(**word) for word in record["words"]] if "words" in record else None
        yield Transcript(record["id"], hypotheses, words)


def _replaced(fields: Mapping[str, Any], old: Any, new: Any) -> dict[str, Any]:
    return {name: new if value == old else value for name, value in fields.items()}


def ctm_lines(transcripts: Iterable[Transcript], utterances: Iterable[Utterance] | None = None) -> str:
    """NIST's format, sorted as sclite needs it. With `utterances`, a segment's words are placed in its recording."""
    by_id = None if utterances is None else {utterance.id: utterance for utterance in utterances}
    rows = []
    for transcript in transcripts:
        if by_id is not None and transcript.id not in by_id:
            raise HighbeamError(f"The corpus has no utterance {transcript.id!r}.")
        utterance = by_id[transcript.id] if by_id else Utterance(transcript.id, "")
        is_segment = utterance.audio and (utterance.start, utterance.end) != (None, None)
        recording = PurePath(utterance.member or str(utterance.audio)).stem if is_segment else utterance.id
        # sclite wants a line even where nothing was recognised, and reads "@" as no word.
        for text, start, end, confidence in transcript.words or [Word("@", 0, 0, 1)]:
            place = "_".join(recording.split()), (utterance.channel or 0) + 1, (utterance.start or 0) + start
            rows.append((*place, end - start, text, confidence))
    rows.sort(key=lambda row: row[:3])
    return "".join("{} {} {:.3f} {:.3f} {} {:.3f}\n".format(*row) for row in rows)
