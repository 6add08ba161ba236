"""Our corpus format: JSON lines, a header and then one utterance per line."""

import gzip
import hashlib
import json
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from highbeam.data.formats import Format
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath, atomic_path, read_lines

CORPUS_FORMAT = Format("corpus", 1)
PARTS = ("train", "dev", "test")


class Utterance(NamedTuple):
    """One example: a target text, and an input that is text, audio or nothing."""

    id: str
    text: str
    alternatives: tuple[str, ...] = ()  # further correct targets
    source: str | None = None  # input text
    audio: str | None = None  # path of a recording, or of the zip file that holds `member`
    start: float | None = None  # seconds into the recording, before `speed` applies
    end: float | None = None
    speaker: str | None = None
    channel: int | None = None  # counted from 0; None averages the channels
    member: str | None = None
    sample_rate: int | None = None  # the rate that the recording is said to have; another is an error
    resampled_to: int | None = None  # a rate to pass through before any other processing
    speed: float = 1.0  # played this many times faster


def read_corpus(path: StrPath) -> list[Utterance]:
    """All utterances of a corpus file."""
    return list(stream_corpus(path))


def stream_corpus(path: StrPath, start: int = 0, stop: int | None = None, step: int = 1) -> Iterator[Utterance]:
    """The utterances of a corpus file, or a slice of them, one at a time."""
    for number, line in islice(_utterance_lines(path), start, stop, step):
        try:
            yield _parse(line)
        except (ValueError, RecursionError) as error:
            raise HighbeamError(f"{path}, line {number}: {error}") from None


def count_utterances(path: StrPath) -> int:
    return sum(1 for _ in _utterance_lines(path))


def corpus_texts(path: StrPath, sides: Sequence[str]) -> Iterator[str]:
    """The `text`, the `source` or both of each utterance."""
    for utterance in stream_corpus(path):
        for side in sides:
            text = getattr(utterance, side)
            if text is None:
                raise HighbeamError(f"{path}: utterance {utterance.id!r} has no {side} text.")
            yield text


def write_corpus(path: StrPath, utterances: Iterable[Utterance]) -> int:
    """Write a corpus file atomically, and return the number of utterances. Ids must be unique."""
    opener = gzip.open if os.fspath(path).endswith(".gz") else open
    encode = json.JSONEncoder(ensure_ascii=False).encode
    id_hashes = array("q")  # a tenth of the memory that a set of the ids would take
    with atomic_path(path) as draft:
        with opener(draft, "wt", encoding="utf-8") as file:
            file.write(encode(CORPUS_FORMAT.header) + "\n")
            for utterance in utterances:
                _check_id(utterance.id)
                id_hashes.append(hash(utterance.id))
                fields = zip(Utterance._fields, utterance, _OMITTED, strict=True)
                file.write(encode({name: value for name, value, omitted in fields if value != omitted}) + "\n")
        _refuse_repeated_ids(draft, id_hashes)
    return len(id_hashes)


_OMITTED = tuple(Utterance._field_defaults.get(name) for name in Utterance._fields)
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "text"), (str,)),
    **dict.fromkeys(("source", "audio", "speaker", "member"), (str, type(None))),
    **dict.fromkeys(("start", "end"), (float, int, type(None))),
    **dict.fromkeys(("channel", "sample_rate", "resampled_to"), (int, type(None))),
    "alternatives": (list,),
    "speed": (float, int),
}


def stable_fraction(name: str, purpose: bytes) -> float:
    """A number in [0, 1) for splitting or sampling by name, the same on every machine and Python version."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6, person=purpose).digest()) / 2**48


def part_of(name: str, dev_share: float, test_share: float) -> str:
    """`train`, `dev` or `test`. It depends on the name alone, so a growing corpus keeps its split."""
    place = stable_fraction(name, b"split")
    return "test" if place < test_share else "dev" if place < test_share + dev_share else "train"


def _utterance_lines(path: StrPath) -> Iterator[tuple[int, str]]:
    lines = read_lines(path)
    CORPUS_FORMAT.parse(next(lines, ""), path)
    return (numbered for numbered in enumerate(lines, start=2) if numbered[1].strip())


def _parse(line: str) -> Utterance:
    fields = json.loads(line)
    if not isinstance(fields, dict) or "id" not in fields or "text" not in fields:
        raise ValueError("expected an object with 'id' and 'text'.")
    for name, value in fields.items():
        if name not in _JSON_TYPES:
            raise ValueError(f"unknown field {name!r}. {suggest(name, _JSON_TYPES)}")
        if type(value) not in _JSON_TYPES[name]:
            raise ValueError(f"{name!r} must be of type {_JSON_TYPES[name][0].__name__}, not {value!r}.")
    if "alternatives" in fields:
        fields["alternatives"] = tuple(fields["alternatives"])
        if not all(isinstance(text, str) for text in fields["alternatives"]):
            raise ValueError("'alternatives' must list texts.")
    return Utterance(**fields)


def _check_id(name: str) -> None:
    if not name or name != name.strip() or not name.isprintable():
        raise HighbeamError(f"The id {name!r} is empty, has a space at one end, or holds a control character.")


def _refuse_repeated_ids(path: StrPath, id_hashes: "array[int]") -> None:
    import numpy as np  # here, because building a job graph imports this module

    ordered = np.sort(np.frombuffer(id_hashes, np.int64))
    suspects = set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())
    if not suspects:
        return
    seen = set()
    for utterance in stream_corpus(path):
        if hash(utterance.id) in suspects:
            if utterance.id in seen:
                raise HighbeamError(f"The id {utterance.id!r} occurs more than once in the corpus.")
            seen.add(utterance.id)
