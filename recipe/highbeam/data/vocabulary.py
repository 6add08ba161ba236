"""Vocabularies: text to labels and back, as characters, words or subwords. Each is stored as one JSON file."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import sentencepiece

from highbeam.data.bpe import CONTINUED, Merges
from highbeam.data.formats import Format
from highbeam.errors import HighbeamError
from highbeam.files import StrPath

VOCABULARY_FORMAT = Format("vocabulary", 1)
END = "</s>"
UNKNOWN = "<unk>"


class Vocabulary(ABC):
    """Numbered labels. A subclass says how text is cut into labels and joined again.

    `end_label` is None if there is none. `synonyms` gives further spellings of labels. Without an `unknown`
    label, text outside the vocabulary is an error.
    """

    unit: ClassVar[str]

    def __init__(
        self,
        labels: Sequence[str],
        unknown: str | None = UNKNOWN,
        end_label: int | None = 0,
        synonyms: Mapping[str, int] | None = None,
    ) -> None:
        self.labels = list(labels)
        self.unknown = unknown
        self.end_label = end_label
        self.synonyms = dict(synonyms or {})
        numbers = {label: number for number, label in enumerate(self.labels)} | self.synonyms
        if unknown is not None and unknown not in numbers:
            raise HighbeamError(f"The vocabulary lacks its unknown label {unknown!r}.")
        self.unknown_label = None if unknown is None else numbers[unknown]
        # Text that happens to spell the end label must not end its sequence.
        self._numbers = {label: number for label, number in numbers.items() if number != end_label}

    @property
    def size(self) -> int:
        return len(self.labels)

    @abstractmethod
    def split(self, text: str) -> Sequence[str]: ...

    @abstractmethod
    def join(self, pieces: Sequence[str]) -> str: ...

    def encode(self, text: str) -> list[int]:
        """The labels of `text`, without the end label."""
        return self.numbers(self.split(text))

    def numbers(self, pieces: Sequence[str]) -> list[int]:
        try:
            return list(map(self._numbers.__getitem__, pieces))
        except KeyError as error:
            if self.unknown_label is None:
                raise HighbeamError(f"{error} is not in the vocabulary, which has no unknown label.") from None
            return [self._numbers.get(piece, self.unknown_label) for piece in pieces]

    def decode(self, labels: Iterable[int]) -> str:
        """The text of `labels`. End labels are left out."""
        pieces = []
        for label in labels:
            if not 0 <= label < len(self.labels):
                raise HighbeamError(f"Label {label} is outside the vocabulary of {self.size} labels.")
            if label != self.end_label:
                pieces.append(self.labels[label])
        return self.join(pieces)

    def fields(self) -> dict[str, Any]:
        """Plain values from which `vocabulary_from_fields` rebuilds this vocabulary."""
        return {name: getattr(self, name) for name in ("unit", "unknown", "end_label", "synonyms", "labels")}

    def save(self, path: StrPath) -> None:
        VOCABULARY_FORMAT.write(path, self.fields())


class Characters(Vocabulary):
    """One label per character. A run of white space is one space."""

    unit = "characters"

    def split(self, text: str) -> Sequence[str]:
        return " ".join(text.split())

    def join(self, pieces: Sequence[str]) -> str:
        return " ".join("".join(pieces).split())


class Words(Vocabulary):
    """One label per word or phoneme, as separated by white space."""

    unit = "words"

    def split(self, text: str) -> Sequence[str]:
        return text.split()

    def join(self, pieces: Sequence[str]) -> str:
        return " ".join(pieces)


class BytePairs(Vocabulary):
    """subword-nmt's byte pair encoding: `@@` ends each piece that the next one continues.

    `codes` are the lines of its codes file. Pieces outside the vocabulary are split further.
    """

    unit = "bpe"
    _JOINT = re.compile(f"{CONTINUED}( |$)")

    def __init__(self, labels: Sequence[str], codes: Sequence[str], **options: Any) -> None:
        super().__init__(labels, **options)
        self.codes = list(codes)
        merges = Merges(self.codes)
        self._split_word = lru_cache(maxsize=1 << 16)(lambda word: merges.split(word, self._numbers))

    def split(self, text: str) -> Sequence[str]:
        return [piece for word in text.split() for piece in self._split_word(word)]

    def join(self, pieces: Sequence[str]) -> str:
        return self._JOINT.sub("", " ".join(pieces))

    def fields(self) -> dict[str, Any]:
        return {**super().fields(), "codes": self.codes}


class SentencePieces(Vocabulary):
    """The pieces of a SentencePiece model, which is given in base64. Labels may be numbered differently from it."""

    unit = "sentencepiece"

    def __init__(self, labels: Sequence[str], model: str, **options: Any) -> None:
        super().__init__(labels, **options)
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))

    @staticmethod
    def stored(processor: sentencepiece.SentencePieceProcessor) -> str:
        return base64.b64encode(processor.serialized_model_proto()).decode()

    def split(self, text: str) -> Sequence[str]:
        return self._processor.encode(" ".join(text.split()), out_type=str)

    def join(self, pieces: Sequence[str]) -> str:
        return self._processor.decode_pieces(list(pieces)) if pieces else ""

    def fields(self) -> dict[str, Any]:
        return {**super().fields(), "model": self.model}


class Tokens(Vocabulary):
    """The tokens of a Hugging Face tokenizer, which is given as the text of its `tokenizer.json`.

    `text_prefix` goes before each text, and the labels of `prompt` before its labels. Decoding leaves out the `silent`
    labels. With `plain_text`, text that spells a special token is cut up like any other.
    """

    unit = "tokenizer"

    def __init__(
        self,
        labels: Sequence[str],
        tokenizer: str,
        text_prefix: str = "",
        prompt: Sequence[int] = (),
        silent: Sequence[int] = (),
        plain_text: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(labels, **options)
        self.tokenizer, self.text_prefix, self.plain_text = tokenizer, text_prefix, plain_text
        self.prompt, self.silent = list(prompt), list(silent)
        self._silent_pieces = {self.labels[label] for label in silent}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = self.plain_text
        return tokenizer

    def split(self, text: str) -> Sequence[str]:
        words = " ".join(text.split())
        return self._tokenizer.encode(words and self.text_prefix + words, add_special_tokens=False).tokens

    def encode(self, text: str) -> list[int]:
        return self.prompt + super().encode(text)

    def join(self, pieces: Sequence[str]) -> str:
        return self._tokenizer.decoder.decode([piece for piece in pieces if piece not in self._silent_pieces]).strip()

    def fields(self) -> dict[str, Any]:
        own = ("text_prefix", "prompt", "silent", "plain_text", "tokenizer")
        return {**super().fields(), **{name: getattr(self, name) for name in own}}


UNITS: dict[str, Any] = {kind.unit: kind for kind in (Characters, Words, BytePairs, SentencePieces, Tokens)}


def load_vocabulary(path: StrPath) -> Vocabulary:
    return vocabulary_from_fields(VOCABULARY_FORMAT.read(path), path)


def vocabulary_from_fields(fields: Mapping[str, Any], origin: StrPath) -> Vocabulary:
    options = dict(fields)
    try:
        return UNITS[options.pop("unit")](**options)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise HighbeamError(f"{origin}: damaged vocabulary ({error}).") from None
