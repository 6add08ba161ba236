"""How text and audio become arrays, as plain values. A job graph imports this, so it needs nothing heavy."""

from dataclasses import dataclass, fields
from typing import Any

from highbeam.errors import HighbeamError, suggest

UNIT_KINDS = ("characters", "words", "bpe", "sentencepiece", "sentencepiece_bpe")
FEATURE_KINDS = ("log_mel", "mfcc", "db_mel", "log_log_mel", "spectrogram", "whisper", "raw")


@dataclass(frozen=True)
class Units:
    """What a vocabulary is made of.

    `size` is the number of merges for `bpe`, as in subword-nmt. For the other kinds it is the greatest number of
    labels, the end and unknown labels included. Characters and words seen fewer than `min_count` times are unknown.
    """

    kind: str = "characters"
    size: int | None = None
    min_count: int = 1

    def __post_init__(self) -> None:
        _check_choice("unit", self.kind, UNIT_KINDS)
        if self.kind not in ("characters", "words") and (self.size is None or self.min_count != 1):
            raise HighbeamError(f"Units of kind {self.kind!r} need a size, and take no min_count.")
        if self.size is not None and self.size < 3:
            raise HighbeamError(f"The size of a vocabulary must be at least 3, not {self.size}.")


@dataclass(frozen=True)
class AudioFeatures:
    """Frames of `size` values, every `step` seconds. Windows and mel filters are librosa's."""

    kind: str = "log_mel"
    size: int = 80
    sample_rate: int | None = 16000  # None keeps each recording's own rate
    resample: bool = True  # False makes a recording at another rate an error
    window: float = 0.025
    step: float = 0.010
    center: bool = True  # frame t is centred on time t * step
    low_frequency: float = 0.0
    high_frequency: float | None = None  # half the sample rate
    floor: float = 1e-10  # the least mel energy whose logarithm is taken
    mel_filters: int = 40  # for `mfcc`; the other kinds have `size` filters
    energy: bool = False  # for `mfcc`: the frame's root mean square replaces coefficient 0
    preemphasis: float = 0.0
    peak_normalization: bool = False
    deltas: int = 0  # 1 appends the slope over time, 2 also the curvature
    join_frames: int = 1
    chunk: float | None = None  # for `whisper`: the seconds that the model hears at once; shorter audio is filled up

    def __post_init__(self) -> None:
        _check_choice("feature kind", self.kind, FEATURE_KINDS)
        for name in ("size", "sample_rate", "window", "step", "floor", "mel_filters", "join_frames", "chunk"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise HighbeamError(f"The feature setting {name!r} must be positive, not {value!r}.")
        if self.window > 1 or self.step > 1:
            raise HighbeamError(f"'window' and 'step' are in seconds: {self.window} and {self.step} are too long.")
        if self.kind == "mfcc" and self.size > self.mel_filters:
            raise HighbeamError(f"{self.size} MFCCs need at least as many mel_filters, not {self.mel_filters}.")
        if (self.kind == "whisper") != (self.chunk is not None):
            raise HighbeamError("Features of the kind 'whisper', and no others, need a 'chunk' in seconds.")
        if self.kind == "raw" and self.size != 1:
            raise HighbeamError(f"Raw samples have size=1, not {self.size}.")
        if self.sample_rate and (self.high_frequency or 0) > self.sample_rate / 2:
            raise HighbeamError(f"high_frequency={self.high_frequency} is above half the rate {self.sample_rate}.")

    @property
    def dim(self) -> int:
        """The number of values per frame, with deltas and joined frames."""
        return self.size * (1 + self.deltas) * self.join_frames

    @property
    def chunk_frames(self) -> int | None:
        return None if self.chunk is None else round(self.chunk / self.step)


def changed_fields(settings: Units | AudioFeatures) -> dict[str, Any]:
    """What differs from the defaults. Jobs hash this, so a new setting keeps old hashes and a default never changes."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {field.name: values[field.name] for field in fields(settings) if values[field.name] != field.default}


def _check_choice(what: str, value: str, valid: tuple[str, ...]) -> None:
    if value not in valid:
        raise HighbeamError(f"Unknown {what} {value!r}. {suggest(value, valid)}")
