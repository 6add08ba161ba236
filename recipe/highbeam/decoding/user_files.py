"""A user's text files, recordings and corpora as a dataset for a model."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from highbeam.data.corpus import Utterance
from highbeam.data.dataset import Dataset, open_dataset
from highbeam.data.front_end import AudioFrontEnd, FrontEnd, TextFrontEnd
from highbeam.data.readers import ReadOptions, detect_format, open_corpus
from highbeam.data.readers.folders import is_audio
from highbeam.errors import HighbeamError
from highbeam.files import read_lines

STANDARD_INPUT = "-"
_HDF_SUFFIXES = (".hdf", ".hdf5", ".h5")
_CORPUS_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".corpus", ".zip")


class Utterances:
    """A dataset that computes each input when it is read, so that a corpus of audio need not fit in memory."""

    def __init__(self, utterances: Sequence[Utterance], front_end: FrontEnd, key: str) -> None:
        self.utterances, self._front_end = utterances, front_end
        self.ids, self.keys = [utterance.id for utterance in utterances], (key,)
        for name, count in Counter(self.ids).most_common(1):
            if count > 1:
                raise HighbeamError(f"{count} inputs have the id {name!r}. Decode them apart, or name their folder.")

    def __len__(self) -> int:
        return len(self.utterances)

    def lengths(self, key: str) -> np.ndarray:
        return self._lengths

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        if not self._lengths[index]:
            return {self.keys[0]: np.zeros(0)}
        is_audio = isinstance(self._front_end, AudioFrontEnd)
        return {self.keys[0]: self._front_end(self.utterances[index]) if is_audio else self._labels[index]}

    @cached_property
    def _lengths(self) -> np.ndarray:
        if isinstance(self._front_end, AudioFrontEnd):
            return np.array([_frame_count(utterance, self._front_end) for utterance in self.utterances], np.int32)
        return np.array([len(labels) for labels in self._labels], np.int32)

    @cached_property
    def _labels(self) -> list[np.ndarray]:
        """An empty line gets no labels at all, not even the front end's postfix, and so an empty result."""
        assert isinstance(self._front_end, TextFrontEnd)
        for utterance in (utterance for utterance in self.utterances if utterance.source is None):
            raise HighbeamError(f"The model reads text, but utterance {utterance.id!r} has no source text.")
        sources = (str(utterance.source) for utterance in self.utterances)
        return [self._front_end.from_input(text) if text else np.zeros(0, np.int32) for text in sources]


def _frame_count(utterance: Utterance, front_end: AudioFrontEnd) -> int:
    """A recording without samples is an error in a training corpus. Here it gets an empty result."""
    try:
        return front_end.length(utterance)
    except HighbeamError:
        with suppress(soundfile.LibsndfileError):
            if not soundfile.info(str(utterance.audio)).frames:
                return 0
        raise


def open_inputs(paths: Sequence[str], front_end: FrontEnd | None, key: str, format: str | None = None) -> Dataset:
    """HDF files as they are, and anything else through the front end, as `key`. `format` names a corpus's."""
    for path in (path for path in paths if path != STANDARD_INPUT and not os.path.exists(path)):
        raise HighbeamError(f"{path}: No such file or directory.")
    if all(path.lower().endswith(_HDF_SUFFIXES) for path in paths):
        return open_dataset({"class": "HDFDataset", "files": list(paths)})
    if front_end is None:
        raise HighbeamError("This model has no front end for text or audio. Give it prepared features, as HDF files.")
    utterances = []
    for path in paths:
        found = list(_read(path, front_end, format, prefix=f"{path}:" if len(paths) > 1 else ""))
        if not found:
            raise HighbeamError(f"{path}: holds nothing to decode.")
        utterances += found
    dataset = Utterances(utterances, front_end, key)
    dataset.lengths(key)  # A broken file shows now, not after the model has loaded.
    return dataset


def _read(path: str, front_end: FrontEnd, format: str | None, prefix: str) -> Iterator[Utterance]:
    name = path.lower().removesuffix(".gz")
    if is_audio(path) and front_end.kind == "audio":
        yield Utterance(Path(path).stem, "", audio=os.path.abspath(path))
    elif is_audio(path):
        raise HighbeamError(f"{path}: is audio, but the model reads text.")
    elif format != "text" and (format or os.path.isdir(path) or name.endswith(_CORPUS_SUFFIXES)):
        yield from open_corpus(path, detect_format(path, format), ReadOptions(require_text=False))
    elif front_end.kind == "text":
        lines = [" ".join(line.split()) for line in (sys.stdin if path == STANDARD_INPUT else read_lines(path))]
        while lines and not lines[-1]:
            lines.pop()
        yield from (Utterance(f"{prefix}line-{number}", "", source=line) for number, line in enumerate(lines, 1))
    else:
        raise HighbeamError(
            f"{path}: the model reads audio, but this is neither a known kind of recording nor a corpus."
        )
