"""Bringing references and hypotheses to one way of writing, before they are compared."""

import re
from collections.abc import Callable, Sequence

from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from highbeam.scoring.pairs import Pair
from highbeam.scoring.text import Text, retokenize

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def normalized(pairs: Sequence[Pair], name: str) -> list[Pair]:
    normalize = _normalizer(name)

    def rewritten(text: Text) -> Text:
        return retokenize(text, lambda stretch: normalize(stretch).split())

    return [
        pair._replace(references=tuple(map(rewritten, pair.references)), hypothesis=rewritten(pair.hypothesis))
        for pair in pairs
    ]


def _normalizer(name: str) -> Callable[[str], str]:
    if name == "whisper-english":
        return EnglishTextNormalizer()
    basic = BasicTextNormalizer()
    if name == "spelled-digits":
        return lambda text: re.sub("[0-9]", lambda digit: f" {_DIGITS[int(digit[0])]} ", basic(text))
    return basic
