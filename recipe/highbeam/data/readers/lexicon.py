"""Pronunciation dictionaries in the CMU format, as corpora for grapheme-to-phoneme conversion."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from highbeam.data.corpus import Utterance
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines

Lexicon = Mapping[str, Sequence[str]]  # a word's pronunciations, each with spaces between its phonemes

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_STRESS = re.compile(r"(?<=[A-Za-z])[012]\b")


def read_lexicon(path: StrPath, remove_stress: bool = True) -> Lexicon:
    """Read `word PH ON EMES` lines. `word(2)` is a variant; `;;;` or ` # ` starts a comment. Repeats count once."""
    lexicon: dict[str, list[str]] = {}
    for number, line in enumerate(read_lines(path), start=1):
        fields = line.partition(" # ")[0].split()
        if not fields or line.startswith(";;;"):
            continue
        if len(fields) == 1:
            raise HighbeamError(f"{path}, line {number}: the word {fields[0]!r} has no pronunciation.")
        word = _VARIANT.sub("", fields[0]) if fields[0].endswith(")") else fields[0]
        pronunciation = " ".join(fields[1:])
        if remove_stress:
            pronunciation = _STRESS.sub("", pronunciation)
        known = lexicon.setdefault(word, [])
        if pronunciation not in known:
            known.append(pronunciation)
    return lexicon


def split_lexicon(lexicon: Lexicon, dev_share: float, test_share: float) -> dict[str, Lexicon]:
    """`train`, `dev` and `test`. A word's part depends on its spelling alone, whatever its case."""
    parts: dict[str, dict[str, Sequence[str]]] = {"train": {}, "dev": {}, "test": {}}
    for word, pronunciations in lexicon.items():
        place = _uniform(word.lower(), b"split")
        part = "test" if place < test_share else "dev" if place < test_share + dev_share else "train"
        parts[part][word] = pronunciations
    return dict(parts)


def sample_lexicon(lexicon: Lexicon, limit: int | None) -> Lexicon:
    """At most `limit` words from all over the alphabet, always the same ones."""
    if limit is None:
        return lexicon
    kept = set(sorted(lexicon, key=lambda word: _uniform(word, b"sample"))[:limit])
    return {word: pronunciations for word, pronunciations in lexicon.items() if word in kept}


def each_pronunciation(lexicon: Lexicon) -> Iterator[Utterance]:
    """For training: one utterance per pronunciation."""
    for word, pronunciations in lexicon.items():
        for variant, pronunciation in enumerate(pronunciations, start=1):
            yield Utterance(word if variant == 1 else f"{word}({variant})", pronunciation, source=word)


def each_word(lexicon: Lexicon) -> Iterator[Utterance]:
    """For testing: one utterance per word, with its further pronunciations as alternatives."""
    for word, (first, *others) in lexicon.items():
        yield Utterance(word, first, tuple(others), source=word)


def _uniform(word: str, purpose: bytes) -> float:
    """A number in [0, 1) that is the same on every machine and Python version."""
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=6, person=purpose).digest()) / 2**48
