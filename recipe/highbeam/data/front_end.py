"""Front ends: what turns a line of text or a recording into a model's `data`, in training and in decoding alike."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from highbeam.data.audio import audio_extent, describe_audio, read_audio
from highbeam.data.corpus import Utterance
from highbeam.data.features import compute_features, frame_count, join_frames
from highbeam.data.formats import Format
from highbeam.data.settings import AudioFeatures
from highbeam.data.vocabulary import VOCABULARY_FORMAT, Vocabulary, load_vocabulary, vocabulary_from_fields
from highbeam.errors import HighbeamError
from highbeam.files import StrPath

FRONT_END_FORMAT = Format("front-end", 1)
PER_UTTERANCE = "utterance"
_LEAST_DEVIATION = 0.01  # keeps a constant band from blowing up

log = logging.getLogger(__name__)

Statistic = Sequence[float] | float | str  # one value per feature, one for all, or PER_UTTERANCE


@dataclass(frozen=True)
class TextFrontEnd:
    """Source text as labels, followed by `postfix`. A vocabulary's file serves as one without a postfix.

    A vocabulary with letters of one case only gets its input in that case.
    """

    vocabulary: Vocabulary
    postfix: Sequence[int] = ()
    kind: ClassVar[str] = "text"

    def __call__(self, utterance: Utterance) -> np.ndarray:
        if utterance.source is None:
            raise HighbeamError(f"Utterance {utterance.id!r} has no source text.")
        return np.array([*self.vocabulary.encode(self._in_case(utterance.source)), *self.postfix], np.int32)

    def from_input(self, line: str) -> np.ndarray:
        """The labels of a user's line, with a warning if some are unknown."""
        labels = self(Utterance(line, "", source=line))
        if unknown := np.count_nonzero(labels == self.vocabulary.unknown_label):
            log.warning("%d of the %d symbols of %r are not in the model's vocabulary.", unknown, len(labels), line)
        return labels

    def save(self, path: StrPath) -> None:
        FRONT_END_FORMAT.write(path, {"vocabulary": self.vocabulary.fields(), "postfix": list(self.postfix)})

    @cached_property
    def _in_case(self) -> Callable[[str], str]:
        vocabulary = self.vocabulary
        special = (vocabulary.end_label, vocabulary.unknown_label)
        letters = "".join(label for number, label in enumerate(vocabulary.labels) if number not in special)
        return str.lower if letters.islower() else str.upper if letters.isupper() else str


@dataclass(frozen=True)
class AudioFrontEnd:
    """Audio as `(features - mean) / deviation`, float32 [frames, features.dim]."""

    features: AudioFeatures
    mean: Statistic = 0.0
    deviation: Statistic = 1.0
    kind: ClassVar[str] = "audio"

    def __post_init__(self) -> None:
        size = self.features.dim // self.features.join_frames
        for name, value in (("mean", self.mean), ("deviation", self.deviation)):
            if not (value == PER_UTTERANCE if isinstance(value, str) else np.shape(value) in ((), (size,))):
                raise HighbeamError(f"The features' {name} must be one number, {size} numbers or {PER_UTTERANCE!r}.")

    def __call__(self, utterance: Utterance) -> np.ndarray:
        return self.from_samples(*self.read(utterance))

    def from_input(self, path: StrPath) -> np.ndarray:
        """The features of a user's audio file."""
        return self(Utterance(os.fspath(path), "", audio=os.path.abspath(path)))

    def read(self, utterance: Utterance) -> tuple[np.ndarray, int]:
        """The samples, at the features' rate, and that rate."""
        wanted = self.features.sample_rate
        if wanted and not self.features.resample and (rate := audio_extent(utterance)[1]) != wanted:
            raise HighbeamError(f"{describe_audio(utterance)}: the rate is {rate} Hz, but {wanted} Hz is required.")
        return read_audio(utterance, wanted)

    def from_samples(self, samples: np.ndarray, rate: int) -> np.ndarray:
        features = compute_features(samples, rate, self.features)
        features -= features.mean(0, np.float64) if isinstance(self.mean, str) else np.asarray(self.mean, np.float32)
        if isinstance(self.deviation, str):
            features /= np.maximum(features.std(axis=0), _LEAST_DEVIATION)
        else:
            features /= np.asarray(self.deviation, np.float32)
        return join_frames(features, self.features.join_frames)

    def length(self, utterance: Utterance) -> int:
        """The number of frames; without decoding, unless the recording must be resampled."""
        samples, rate = audio_extent(utterance)
        if self.features.sample_rate not in (None, rate) or utterance.resampled_to or utterance.speed != 1:
            resampled, rate = self.read(utterance)
            samples = len(resampled)
        return frame_count(samples, rate, self.features)

    def save(self, path: StrPath) -> None:
        statistics = {name: np.asarray(getattr(self, name)).tolist() for name in ("mean", "deviation")}
        FRONT_END_FORMAT.write(path, {"features": asdict(self.features), **statistics})


FrontEnd = TextFrontEnd | AudioFrontEnd


def load_front_end(path: StrPath) -> FrontEnd:
    """Read a stored front end, or a source vocabulary."""
    if VOCABULARY_FORMAT.describes(path):
        return TextFrontEnd(load_vocabulary(path))
    fields = FRONT_END_FORMAT.read(path)
    if "vocabulary" in fields:
        return TextFrontEnd(vocabulary_from_fields(fields["vocabulary"], path), fields.get("postfix", ()))
    try:
        return AudioFrontEnd(AudioFeatures(**fields.pop("features")), **fields)
    except (KeyError, TypeError, ValueError) as error:
        raise HighbeamError(f"{path}: damaged front end ({error}).") from None


def fit_front_end(features: AudioFeatures, utterances: Iterable[Utterance]) -> AudioFrontEnd:
    """The front end that gives each feature mean 0 and deviation 1 over all frames of `utterances`."""
    plain = AudioFrontEnd(features)
    count, total, squares = 0, np.zeros(1), np.zeros(1)
    for utterance in utterances:
        frames = compute_features(*plain.read(utterance), features).astype(np.float64)
        count, total, squares = count + len(frames), total + frames.sum(axis=0), squares + (frames**2).sum(axis=0)
    if not count:
        raise HighbeamError("Normalisation statistics need at least one utterance.")
    mean = total / count
    deviation = np.sqrt(np.maximum(squares / count - mean**2, _LEAST_DEVIATION**2))
    return AudioFrontEnd(features, mean.tolist(), deviation.tolist())
