"""RETURNN's vocabulary classes and files. The files are parsed; no code in them can run."""

import ast
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from highbeam.data.learn_vocabulary import read_sentencepiece
from highbeam.data.vocabulary import BytePairs, Characters, SentencePieces, Vocabulary, Words
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath, read_lines
from highbeam.returnn.datasets.options import Options

_CLASSES = ("Vocabulary", "BytePairEncoding", "CharacterTargets", "SentencePieces")


@dataclass(frozen=True)
class Encoder:
    """A vocabulary with the labels that RETURNN puts round each sequence. It knows no end label beyond these."""

    vocabulary: Vocabulary
    prefix: Sequence[int] = ()
    postfix: Sequence[int] = ()

    def __call__(self, text: str) -> list[int]:
        return [*self.prefix, *self.vocabulary.encode(text), *self.postfix]


def returnn_vocabulary(options: Mapping[str, Any]) -> Vocabulary:
    """The vocabulary for options such as `{"vocab_file": ..., "bpe_file": ...}`."""
    return make_encoder(options).vocabulary


def make_encoder(values: Mapping[str, Any], default_class: str = "Vocabulary") -> Encoder:
    name = values.get("class", "BytePairEncoding" if "bpe_file" in values else default_class)
    if name not in _CLASSES:
        raise HighbeamError(f"The vocabulary class {name!r} is not supported. {suggest(name, _CLASSES)}")
    options = Options(name, values)
    options.ignore("class", "bos_label", "eos_label", "pad_label", "control_symbols", "user_defined_symbols")
    if name == "SentencePieces":
        return _sentence_pieces(options)

    labels = options.file("labels", None)
    numbers = _numbered(labels) if labels else read_label_numbers(options.get("vocab_file"))
    unknown = options.get("unknown_label", "@" if name == "CharacterTargets" else "UNK")
    if name == "BytePairEncoding":
        codes = list(read_lines(options.get("bpe_file")))
        vocabulary = make_vocabulary(_BytePairsWithCategories, numbers, unknown, codes=codes)
    else:
        vocabulary = make_vocabulary(Characters if name == "CharacterTargets" else Words, numbers, unknown)
    if (claimed := options.get("num_labels", None)) not in (None, vocabulary.size):
        raise HighbeamError(f"{name}: num_labels is {claimed}, but there are {vocabulary.size} labels.")
    postfix = options.get("seq_postfix", None) or ()
    options.finish(single_whitespace_split=False, special_symbols_via_file=None)
    return Encoder(vocabulary, postfix=postfix)


def make_vocabulary(
    kind: Callable[..., Vocabulary], numbers: Mapping[str, int], unknown: str | int | None, **options: Any
) -> Vocabulary:
    """Labels may share a number; the one that sorts last is printed."""
    names = {number: label for label, number in sorted(numbers.items())}
    if gaps := set(range(len(names))) - names.keys():
        raise HighbeamError(f"The vocabulary has no label with the number {min(gaps)}.")
    synonyms = {label: number for label, number in numbers.items() if names[number] != label}
    labels = [names[number] for number in range(len(names))]
    unknown = names.get(unknown) if isinstance(unknown, int) else unknown
    return kind(labels, unknown=unknown, end_label=None, synonyms=synonyms, **options)


def read_label_numbers(path: StrPath, numbered_lines: bool = False) -> Mapping[str, int]:
    """A pickled dict, a Python dict, or one label per line, with `numbered_lines` followed by its number."""
    if os.fspath(path).endswith(".pkl"):
        numbers = read_plain_pickle(path)
    else:
        lines = list(read_lines(path))
        try:
            if lines and lines[0].startswith("{") and lines[0].rstrip()[-1] in "{,}" and ":" in "".join(lines[:2]):
                numbers = ast.literal_eval("\n".join(lines))
            elif numbered_lines:
                numbers = {label: int(number) for label, number in (line.split() for line in lines if line.strip())}
            else:
                numbers = _numbered(lines)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            numbers = None
    if not isinstance(numbers, dict) or {(type(label), type(n)) for label, n in numbers.items()} != {(str, int)}:
        raise HighbeamError(f"{path}: expected labels with their numbers, as plain values.")
    return numbers


def read_plain_pickle(path: StrPath) -> Any:
    """A pickle of dicts, lists, strings and numbers. One that names any function or class is refused."""
    try:
        with open(path, "rb") as file:
            return _PlainUnpickler(file, encoding="utf-8").load()
    except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
        raise HighbeamError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("collections", "OrderedDict"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, but only plain values are read")
        return OrderedDict


def _numbered(labels: Sequence[str]) -> dict[str, int]:
    return {label: number for number, label in enumerate(labels)}


def _sentence_pieces(options: Options) -> Encoder:
    processor = read_sentencepiece(options.get("model_file"))
    labels = [processor.id_to_piece(number) for number in range(processor.get_piece_size())]
    model = SentencePieces.stored(processor)
    vocabulary = SentencePieces(labels, model, unknown=labels[processor.unk_id()], end_label=None)
    prefix = [processor.bos_id()] if options.get("add_bos", False) else []
    postfix = [processor.eos_id()] if options.get("add_eos", False) else []
    options.ignore("alpha", "nbest_size")  # they act only on sampling
    options.finish(enable_sampling=False, reverse=False)
    return Encoder(vocabulary, prefix, postfix)


class _BytePairsWithCategories(BytePairs):
    """RETURNN leaves a category such as `$number` whole, and the words of a `{ ... }` that follows it."""

    def split(self, text: str) -> Sequence[str]:
        if "$" not in text:
            return super().split(text)
        pieces: list[str] = []
        after_category = in_braces = False
        for word in text.split():
            is_category = word.startswith("$") and len(word) > 1
            opens = after_category and word.startswith("{")
            in_braces = opens or (in_braces and not word.startswith("}"))
            after_category = is_category or in_braces
            pieces.extend([word] if after_category else super().split(word))
        return pieces
