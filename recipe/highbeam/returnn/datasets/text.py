"""`LmDataset` and `TranslationDataset`. Their text is encoded once, into a temporary HDF file."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from highbeam.data.front_end import TextFrontEnd
from highbeam.data.hdf import HDFDataset, write_hdf
from highbeam.data.readers import open_corpus
from highbeam.data.readers.context import at
from highbeam.data.vocabulary import Characters, Vocabulary, Words
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines
from highbeam.progress import progress_bar
from highbeam.returnn.datasets.options import Options
from highbeam.returnn.datasets.view import View
from highbeam.returnn.datasets.vocabularies import Encoder, make_encoder, make_vocabulary, read_label_numbers

Labels = Mapping[str, Sequence[int]]
_SIDES = {"data": "source", "classes": "target"}


def language_model(options: Options) -> View:
    vocabulary = language_model_vocabulary(options)
    encode = (
        make_encoder(options.get("orth_vocab")) if options.get("orth_vocab", None) else _Symbols(options, vocabulary)
    )
    rewrite = options.text_function("orth_post_process")
    start = options.get("delayed_seq_data_start_symbol", "[START]")
    start_label = _label(vocabulary, start) if options.get("add_delayed_seq_data", False) else None
    given, prefix = options.file("corpus_file"), options.get("tag_prefix", None) or "line-"
    files = [given] if isinstance(given, str | os.PathLike) else given
    keep_empty = not options.get("skip_empty_lines", True)
    options.ignore("log_auto_replace_unknown_symbols", "log_skipped_seqs", "dtype")
    options.ignore("seq_end_symbol", "word_based", "unknown_symbol", "auto_replace_unknown_symbol")  # read elsewhere

    def sequences() -> Iterator[Labels]:
        for path in files:
            for number, line in enumerate(_sentences(path), start=1):
                if line.strip() or keep_empty:
                    with at(path, number):
                        labels = encode(rewrite(line.strip()))
                    yield (
                        {"data": labels}
                        if start_label is None
                        else {"data": labels, "delayed": [start_label, *labels][:-1]}
                    )

    return View(_spooled(sequences(), prefix))


def language_model_vocabulary(options: Options) -> Vocabulary:
    if options.get("orth_vocab", None):
        return make_encoder(options.get("orth_vocab")).vocabulary
    listed = options.file("orth_symbols_file", None)
    numbers = read_label_numbers(listed or options.file("orth_symbols_map_file"), numbered_lines=not listed)
    unknown = options.get("unknown_symbol", "[UNKNOWN]") if options.get("auto_replace_unknown_symbol", False) else None
    return make_vocabulary(Words if options.get("word_based", False) else Characters, numbers, unknown)


class _Symbols:
    """LmDataset's own way to cut a line: words or characters, with `[noise]` as one upper-cased symbol."""

    def __init__(self, options: Options, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._word_based = options.get("word_based", False)
        parsing = Options("parse_orth_opts", options.get("parse_orth_opts", None) or {})
        word_end = options.get("word_end_symbol", None)
        self._space = word_end if word_end and not self._word_based else " "
        ends = (None if self._space == " " else self._space, options.get("seq_end_symbol", "[END]"))
        self._prefix = list(parsing.get("prefix", ()))
        self._postfix = list(parsing.get("postfix", [symbol for symbol in ends if symbol is not None]))
        self._removed = str.maketrans("", "", parsing.get("remove_chars", "(){}"))
        self._specials = parsing.get("square_brackets_for_specials", True)
        self._upper_case = parsing.get("upper_case_special", True)
        parsing.finish(collapse_spaces=True, final_strip=True, word_based=self._word_based)
        self._replacements = {} if self._space == " " else {" ": [self._space]}
        if path := options.file("orth_replace_map_file", None):
            with at(path):
                listed = json.loads("\n".join(read_lines(path)))
                self._replacements = {old: self._split(new) for old, new in listed.items()} | self._replacements

    def __call__(self, line: str) -> list[int]:
        symbols = [*self._prefix, *self._split(" ".join(line.translate(self._removed).split())), *self._postfix]
        if self._replacements:
            symbols = [new for old in symbols for new in self._replacements.get(old, (old,))]
            pairs = zip(["", *symbols], symbols, strict=False)
            symbols = [symbol for before, symbol in pairs if not before == symbol == self._space]
        return self._vocabulary.numbers(symbols)

    def _split(self, text: str) -> list[str]:
        if not self._specials or "[" not in text:
            return text.split() if self._word_based else list(text)
        special = r"(\[[^\]]*\]?)"
        found = re.findall(rf"{special}([^\s\[]*)|([^\s\[]+)" if self._word_based else rf"{special}()|(.)", text)
        return [(inside.upper() if self._upper_case else inside) + rest + plain for inside, rest, plain in found]


def translation(options: Options) -> View:
    with_targets = not (options.get("source_only", False) | options.get("search_without_reference", False))
    keys = list(_SIDES) if with_targets else ["data"]
    options.ignore("target_postfix")
    encoders = [translation_encoder(options, key) for key in keys]
    named = [Path(options.file("path"), f"{_SIDES[key]}.{options.get('file_postfix')}") for key in keys]
    paths = [packed if not path.exists() and (packed := Path(f"{path}.gz")).exists() else path for path in named]

    def sequences() -> Iterator[Labels]:
        for number, lines in enumerate(zip_longest(*map(read_lines, paths)), start=1):
            labels = {}
            for key, path, encode, line in zip(keys, paths, encoders, lines, strict=True):
                with at(path, number):
                    if line is None:
                        raise HighbeamError("the file ends here, but the other side goes on")
                    labels[key] = encode(line)
            yield labels

    return View(_spooled(sequences(), "line-"))


def translation_encoder(options: Options, key: str) -> Encoder:
    unknown = options.get("unknown_label", None)
    numbers = read_label_numbers(Path(options.file("path"), f"{_SIDES[key]}.vocab.pkl"))
    vocabulary = make_vocabulary(Words, numbers, unknown.get(key) if isinstance(unknown, Mapping) else unknown)
    return Encoder(vocabulary, postfix=vocabulary.encode(options.get(f"{_SIDES[key]}_postfix", "")))


def translation_front_end(options: Options) -> TextFrontEnd:
    encoder = translation_encoder(options, "data")
    return TextFrontEnd(encoder.vocabulary, encoder.postfix)


def _label(vocabulary: Vocabulary, symbol: str) -> int:
    if symbol not in vocabulary.labels and symbol not in vocabulary.synonyms:
        raise HighbeamError(f"LmDataset: the start symbol {symbol!r} is not in the vocabulary.")
    return vocabulary.numbers([symbol])[0]


def _sentences(path: StrPath) -> Iterable[str]:
    if os.fspath(path).removesuffix(".gz").endswith(".xml"):
        return (utterance.text for utterance in open_corpus(path, "bliss"))
    return read_lines(path)


def _spooled(sequences: Iterable[Labels], id_prefix: str) -> HDFDataset:
    def numbered(count: Callable[[], object]) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        for number, labels in enumerate(sequences):
            yield f"{id_prefix}{number}", {key: np.array(values, np.int32) for key, values in labels.items()}
            count()

    # Once open, the file needs no name: it takes its space with it however the process ends.
    with tempfile.TemporaryDirectory() as folder, progress_bar("Encoding text", None) as bar:
        if not write_hdf(Path(folder, "text.hdf"), numbered(bar.update), {}):
            raise HighbeamError("The dataset's text is empty.")
        dataset = HDFDataset(Path(folder, "text.hdf"))
        dataset.ids  # noqa: B018 (they are read by name, and then kept)
    return dataset
