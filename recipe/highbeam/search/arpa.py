"""Reading a language model in the ARPA format."""

import itertools
import math
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines
from highbeam.search.ngram import SPECIAL_WORDS, START, UNKNOWN, NgramModel, Ngrams
from highbeam.search.trie import ROOT, Trie

MAX_ORDER = 16
MAX_NGRAMS = 2**31 - 8  # nodes are numbered in int32
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")

_Lines = Iterator[tuple[int, str]]


class _Section(NamedTuple):
    """The n-grams of one order, as in the file."""

    words: np.ndarray  # [n-grams, order]
    log_probs: np.ndarray
    backoffs: np.ndarray
    lines: np.ndarray


def read_arpa(path: StrPath) -> NgramModel:
    """Read an ARPA file, which may be gzipped. If it has no <unk>, unknown words are impossible."""
    lines = enumerate(read_lines(path), 1)
    counts, heading = _read_counts(path, lines)
    vocabulary = {word.encode(): number for number, word in enumerate(SPECIAL_WORDS)} | {b"<UNK>": UNKNOWN}
    words = list(SPECIAL_WORDS)
    sections = []
    for order, count in enumerate(counts, 1):
        _expect(path, heading, f"\\{order}-grams:")
        section, heading = _read_section(path, lines, order, vocabulary, words)
        if len(section.lines) != count:
            raise HighbeamError(
                f"{path}: its header announces {count} {order}-grams, but it lists {len(section.lines)}."
            )
        sections.append(section)
    _expect(path, heading, "\\end\\")
    return NgramModel(words, _build(path, [_with_special_words(path, sections[0]), *sections[1:]], len(words)))


def _expect(path: StrPath, heading: tuple[int, str] | None, expected: str) -> None:
    if heading is None:
        raise HighbeamError(f"{path}: ends before the line {expected}. The file is cut short.")
    if heading[1].strip() != expected:
        raise HighbeamError(f"{path}, line {heading[0]}: expected {expected}, found {heading[1][:60]!r}.")


def _read_counts(path: StrPath, lines: _Lines) -> tuple[list[int], tuple[int, str] | None]:
    """The announced number of n-grams of each order, and the line after them."""
    if not any(line.strip() == "\\data\\" for _, line in lines):
        raise HighbeamError(f"{path}: has no line \\data\\, so it is no ARPA language model.")
    counts: list[int] = []
    for number, line in lines:
        if not line.strip():
            continue
        match = _COUNT.fullmatch(line.strip())
        if counts and not match:
            return counts, (number, line)
        if not match or int(match[1]) != len(counts) + 1:
            raise HighbeamError(
                f"{path}, line {number}: expected 'ngram {len(counts) + 1}=COUNT', found {line[:60]!r}."
            )
        counts.append(int(match[2]))
        if len(counts) > MAX_ORDER or sum(counts) > MAX_NGRAMS:
            raise HighbeamError(f"{path}, line {number}: the limits are order {MAX_ORDER} and {MAX_NGRAMS:,} n-grams.")
    raise HighbeamError(f"{path}: ends in its header. The file is cut short.")


def _read_section(
    path: StrPath, lines: _Lines, order: int, vocabulary: dict[bytes, int], words: list[str]
) -> tuple[_Section, tuple[int, str] | None]:
    """One order, and the heading after it. Unigrams enter `vocabulary` and `words`."""
    ids, log_probs, backoffs, numbers = array("i"), array("f"), array("f"), array("q")
    word_id, heading = vocabulary.__getitem__, None
    for number, line in lines:
        # As bytes, because a word may hold what Unicode counts as a space.
        fields = line.encode().split()
        extra = len(fields) - order - 1
        if extra not in (0, 1):
            if not fields:
                continue
            if fields[0].startswith(b"\\"):
                heading = (number, line)
                break
            raise HighbeamError(
                f"{path}, line {number}: a {order}-gram needs {order + 1} or {order + 2} fields, not {len(fields)}."
            )
        if order == 1 and fields[1] not in vocabulary:
            vocabulary[fields[1]] = len(words)
            words.append(fields[1].decode())
        try:
            ids.extend(map(word_id, fields[1 : order + 1]))
            log_probs.append(float(fields[0]))
            backoffs.append(float(fields[-1]) if extra else 0.0)
        except KeyError as error:
            raise HighbeamError(
                f"{path}, line {number}: {error.args[0].decode()!r} is not among the 1-grams."
            ) from None
        except ValueError:
            raise HighbeamError(f"{path}, line {number}: a score in {line[:60]!r} is not a number.") from None
        numbers.append(number)
    section = _Section(
        np.asarray(ids).reshape(-1, order), np.asarray(log_probs), np.asarray(backoffs), np.asarray(numbers)
    )
    _refuse(path, section.lines[~(section.log_probs <= 0)], "its log probability must be at most 0")
    _refuse(path, section.lines[~(section.backoffs < math.inf)], "its back-off weight must be finite")
    return section, heading


def _refuse(path: StrPath, lines: np.ndarray, cause: str) -> None:
    if len(lines):
        raise HighbeamError(f"{path}, line {lines.min()}: {cause}.")


def _with_special_words(path: StrPath, unigrams: _Section) -> _Section:
    for number, word in enumerate(SPECIAL_WORDS):
        if number not in unigrams.words and number != UNKNOWN:
            raise HighbeamError(f"{path}: has no 1-gram {word}.")
    if UNKNOWN in unigrams.words:
        return unigrams
    unknown = ([[UNKNOWN]], [-math.inf], [0], [0])
    return _Section(
        *(np.concatenate([old, np.array(new, old.dtype)]) for old, new in zip(unigrams, unknown, strict=True))
    )


def _build(path: StrPath, sections: list[_Section], word_count: int) -> Ngrams:
    """Sort the n-grams into a trie. An edge is keyed by `parent * word_count + word`, so keys sort like nodes."""
    edges = np.zeros(0, np.int64)
    log_probs, backoffs = [], []
    for section in sections:
        nodes = np.full(len(section.lines), ROOT, np.int64)
        for position, column in enumerate(section.words.T[:-1]):
            nodes = column + np.int64(1) if position == 0 else _find(edges, nodes * word_count + column)
            _refuse(path, section.lines[nodes == ROOT], "this n-gram without its last word is not in the model")
        keys = nodes * word_count + section.words[:, -1]
        order = np.argsort(keys)
        keys = keys[order]
        twice = np.flatnonzero(keys[1:] == keys[:-1])
        _refuse(path, section.lines[np.maximum(order[twice], order[twice + 1])], "this n-gram is listed twice")
        edges = np.concatenate([edges, keys])
        log_probs.append(section.log_probs[order])
        backoffs.append(section.backoffs[order])

    trie = Trie.from_edges(*np.divmod(edges, word_count))
    log_probs_by_node, backoffs_by_node = (
        np.pad(np.concatenate(each) * math.log(10), 1) for each in (log_probs, backoffs)
    )
    start = itertools.islice(itertools.chain([ROOT, 1 + START], itertools.repeat(trie.absent)), len(sections))
    return Ngrams(
        trie, log_probs_by_node, backoffs_by_node, log_probs_by_node[1 : 1 + word_count], np.fromiter(start, np.int32)
    )


def _find(edges: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The node at the end of each edge, or the root if there is no such edge."""
    # Looking the keys up in order is several times faster than in the order of an unsorted file.
    order = np.argsort(keys)
    places = np.empty_like(keys)
    places[order] = np.minimum(np.searchsorted(edges, keys[order]), len(edges) - 1)
    return np.where(edges[places] == keys, places + 1, ROOT)
