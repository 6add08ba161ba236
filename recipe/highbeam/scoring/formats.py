"""Reading files that hold one utterance per entry, and recognising which format a file has."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from highbeam.data.corpus import CORPUS_FORMAT
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines
from highbeam.scoring.text import Transcript, parse_sclite

_LINE_OF = {
    "stm": re.compile(r"\s*(\S+\s+){3}[\d.]+\s+\d+\.\d+(\s|$)"),
    "ctm": re.compile(r"\s*(\S+\s+){2}[\d.]+\s+\d+\.\d+\s+\S+(\s+\S+)?\s*$"),
    "trn": re.compile(r"(.*\s)?\([^()\s]+\)\s*$"),
    "tsv": re.compile(r"[^\t]+\t"),
    "kaldi": re.compile(r"\s*(?=\S*\d|\S*\w[_/-]\w)"),
}
_OTHER_SEPARATOR = re.compile(r'"?[\w./-]*[^\W\d][\w./-]*\d"?[,;|]\S|\d+[,;|]"?[^\W\d]')
_DICT_START = re.compile(r"""\s*\{\s*($|['"])""")
_HEADER = re.compile(r"\s*(utt(erance)?_?)?id\s+(text|transcript(ion)?|sentence|hyp(othesis)?|ref(erence)?)\s*$", re.I)
_SUFFIXES = {".trn": "trn", ".stm": "stm", ".ctm": "ctm", ".tsv": "tsv"}
_CORPUS_SUFFIXES = (".jsonl", ".json", ".xml", ".zip")
_LINES_SAMPLED = 200


@dataclass
class TranscriptFile:
    path: StrPath

    @cached_property
    def lines(self) -> list[str]:
        return list(read_lines(self.path))

    @property
    def suffix(self) -> str:
        return Path(str(self.path).lower().removesuffix(".gz")).suffix

    @property
    def is_named_like_a_corpus(self) -> bool:
        return self.suffix in _CORPUS_SUFFIXES or Path(self.path).is_dir()

    def entries(self) -> Iterator[tuple[int, str]]:
        """The numbered lines that are neither blank, nor comments, nor a row of column names."""
        for number, line in enumerate(self.lines, start=1):
            if line.strip() and not line.startswith(";;") and not (number == 1 and _HEADER.match(line)):
                yield number, line

    def place(self, line: int | None) -> str:
        return f"{self.path}, line {line}" if line else str(self.path)

    def recognise(self) -> str | None:
        """The format that the name or most lines show. None if they show none, as in plain text."""
        if self.suffix in _SUFFIXES:
            return _SUFFIXES[self.suffix]
        if self.is_named_like_a_corpus:
            return "corpus"
        sample = [line for _, line in islice(self.entries(), _LINES_SAMPLED)]
        if not sample:
            return None
        if CORPUS_FORMAT.header["format"] in sample[0]:
            return "corpus"
        if _DICT_START.match(sample[0]):
            return "returnn"
        if self.suffix == ".csv" or (_most(_OTHER_SEPARATOR, sample) and not _most(_LINE_OF["tsv"], sample)):
            raise HighbeamError(f"{self.path}: looks like CSV. Put a tab or a space between each id and its text.")
        return next((name for name, pattern in _LINE_OF.items() if _most(pattern, sample)), None)

    def read(self, format: str) -> list[Transcript]:
        return list(_READERS[format](self))


def _most(pattern: re.Pattern[str], lines: list[str]) -> bool:
    return 2 * sum(pattern.match(line) is not None for line in lines) > len(lines)


def _read_corpus(file: TranscriptFile) -> Iterator[Transcript]:
    from highbeam.data.readers import open_corpus

    for utterance in open_corpus(file.path, None if file.is_named_like_a_corpus else "highbeam"):
        texts = tuple(tuple(text.split()) for text in (utterance.text, *utterance.alternatives))
        yield Transcript(utterance.id, None, texts, utterance.speaker)


def _read_trn(file: TranscriptFile) -> Iterator[Transcript]:
    for number, line in file.entries():
        words, bracket, name = line.rstrip().rpartition("(")
        if not bracket or not name.endswith(")") or not name[:-1].strip():
            raise HighbeamError(f"{file.place(number)}: a trn line must end with its id in brackets: 'words (id)'.")
        yield Transcript(name[:-1].strip(), number, (parse_sclite(words, file.place(number)),))


def _read_kaldi(file: TranscriptFile) -> Iterator[Transcript]:
    for number, line in file.entries():
        name, *words = line.split()
        yield Transcript(name, number, (tuple(words),))


def _read_tsv(file: TranscriptFile) -> Iterator[Transcript]:
    for number, line in file.entries():
        name, _, text = line.rstrip().partition("\t")
        if "\t" in text:
            raise HighbeamError(
                f"{file.place(number)}: has more columns than 'id<TAB>text'. Remove the others, or, if the tabs only "
                "separate words, give the format 'kaldi'."
            )
        yield Transcript(name.strip(), number, (tuple(text.split()),))


def _read_plain(file: TranscriptFile) -> Iterator[Transcript]:
    for number, line in enumerate(file.lines, start=1):
        yield Transcript(str(number), number, (tuple(line.split()),))


def _read_returnn(file: TranscriptFile) -> Iterator[Transcript]:
    """RETURNN's search output, a dict of texts or of n-best lists. It is parsed, never run."""
    try:
        # The tree keeps repeated ids, which a dict would lose.
        tree = ast.parse("\n".join(file.lines).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, ast.Dict):
        raise HighbeamError(f"{file.path}: not a complete dict, as RETURNN's search writes it.")
    for key, value in zip(tree.keys, tree.values, strict=True):
        try:
            name, text = ast.literal_eval(key or ""), ast.literal_eval(value)
            if isinstance(text, list):
                _, text = max(text, key=lambda scored: scored[0])
            yield Transcript(str(name), value.lineno, (tuple(str.split(text)),))
        except (SyntaxError, ValueError, TypeError, LookupError):
            raise HighbeamError(f"{file.place(value.lineno)}: expected a text or [(score, text), ...].") from None


_READERS: dict[str, Callable[[TranscriptFile], Iterator[Transcript]]] = {
    "corpus": _read_corpus,
    "trn": _read_trn,
    "kaldi": _read_kaldi,
    "tsv": _read_tsv,
    "plain": _read_plain,
    "returnn": _read_returnn,
}
