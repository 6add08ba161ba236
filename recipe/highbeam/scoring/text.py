"""Transcripts as tokens and alternations, and sclite's notation for them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from highbeam.errors import HighbeamError

MAX_NESTING = 20


@dataclass(frozen=True)
class Alternation:
    """Any one of `options` is right. An empty option makes the place optional."""

    options: tuple["Text", ...]


Text = tuple[str | Alternation, ...]


class Transcript(NamedTuple):
    """One utterance of a reference or hypothesis file."""

    id: str
    line: int | None  # None in a corpus, which need not consist of lines
    texts: tuple[Text, ...]  # a reference may list several correct ones
    speaker: str | None = None


def any_of(texts: Sequence[Text]) -> Text:
    return texts[0] if len(texts) == 1 else (Alternation(tuple(texts)),)


def is_plain(text: Text) -> bool:
    return Alternation not in map(type, text)


def retokenize(text: Text, split: Callable[[str], Iterable[str]]) -> Text:
    """Apply `split` to every stretch of words, which it is given joined by spaces."""
    if is_plain(text):
        return tuple(split(" ".join(text)))  # type: ignore[arg-type]
    tokens: list[str | Alternation] = []
    for item in text:
        if isinstance(item, str):
            tokens += split(item)
        else:
            tokens.append(Alternation(tuple(retokenize(option, split) for option in item.options)))
    return tuple(tokens)


_MARKUP = re.compile(r"[{}@;*]")
_TAGS = re.compile(r"(?<=[^\\]);.*")


def parse_sclite(line: str, place: str) -> Text:
    """Read words with alternations such as `{ um / uh / @ }`, where `@` is no word."""
    if not _MARKUP.search(line):
        return tuple(line.split())
    open_alternations: list[list[list[str | Alternation]]] = [[[]]]  # the whole line is the outermost one
    for token in line.replace("{", " { ").replace("}", " } ").split():
        options, inside = open_alternations[-1], len(open_alternations) > 1
        if token == "{":
            if len(open_alternations) > MAX_NESTING:
                raise HighbeamError(f"{place}: alternations are nested more than {MAX_NESTING} deep.")
            open_alternations.append([[]])
        elif token == "}":
            if not inside:
                raise HighbeamError(f"{place}: a '}}' closes no alternation.")
            open_alternations.pop()
            open_alternations[-1][-1].append(Alternation(tuple(map(tuple, options))))
        else:
            first, *others = token.split("/") if inside else [token]
            options[-1] += sclite_word(first)
            options += [list(sclite_word(word)) for word in others]
    if len(open_alternations) > 1:
        raise HighbeamError(f"{place}: an alternation lacks its '}}'.")
    return tuple(open_alternations[0][0])


def sclite_word(token: str) -> Text:
    """A token without what sclite ignores: tags after `;` and a final `*`. Empty if it is no word."""
    word = _TAGS.sub("", token).replace("\\;", ";")
    word = word.removesuffix("*") or word
    return () if word in ("", "@") else (word,)
