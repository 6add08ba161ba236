"""Log-mel, MFCC and related features in NumPy, equal to librosa's within rounding."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from highbeam.data.settings import AudioFeatures
from highbeam.errors import HighbeamError

_BLOCK_FRAMES = 64  # larger blocks leave the cache, and the allocator maps fresh pages for each
_DECIBEL_RANGE = 80.0
_DELTA_WIDTH = 9


def compute_features(samples: np.ndarray, rate: int, settings: AudioFeatures) -> np.ndarray:
    """[samples] -> float32 [frames, size * (1 + deltas)]. Frames are not yet normalised or joined."""
    if settings.preemphasis:
        samples = np.concatenate([samples[:1], samples[1:] - settings.preemphasis * samples[:-1]])
    if settings.peak_normalization and (peak := np.abs(samples).max(initial=0)):
        samples = samples / peak
    features = samples[:, None] if settings.kind == "raw" else _spectral_features(samples, rate, settings)
    deltas = [_delta(features, order) for order in range(1, settings.deltas + 1)]
    return np.concatenate([features, *deltas], axis=1, dtype=np.float32)


def join_frames(features: np.ndarray, count: int) -> np.ndarray:
    """Put each `count` frames side by side, repeating the last frame to fill up."""
    if count == 1:
        return features
    return np.pad(features, ((0, -len(features) % count), (0, 0)), "edge").reshape(-1, count * features.shape[1])


def frame_count(samples: int, rate: int, settings: AudioFeatures) -> int:
    """How many frames, once joined, a recording gives."""
    frames = samples
    if settings.kind == "whisper":
        frames = _filled_length(samples, rate, settings) // _frame_sizes(rate, settings)[2]
    elif settings.kind != "raw":
        _, width, step = _frame_sizes(rate, settings)
        frames = 1 + (max(samples + 2 * (width // 2) * settings.center, width) - width) // step
    return -(-frames // settings.join_frames)


def _frame_sizes(rate: int, settings: AudioFeatures) -> tuple[int, int, int]:
    """In samples: the window, the Fourier transform around it, and the step."""
    window, step = int(settings.window * rate), int(settings.step * rate)
    width = 2 * settings.size if settings.kind == "spectrogram" else window
    if not step or not 0 < window <= width:
        raise HighbeamError(f"At {rate} Hz, a window of {window} and a step of {step} samples do not fit {settings}.")
    return window, width, step


def _filled_length(samples: int, rate: int, settings: AudioFeatures) -> int:
    """Whisper's chunk in samples. Longer audio ends with a silent frame, with which its pieces can be filled."""
    window, _, step = _frame_sizes(rate, settings)
    chunk = (settings.chunk_frames or 0) * step
    return chunk if samples <= chunk else samples + 2 * window


def _spectral_features(samples: np.ndarray, rate: int, settings: AudioFeatures) -> np.ndarray:
    window, width, step = _frame_sizes(rate, settings)
    margin = width // 2 if settings.center else 0
    if settings.kind == "whisper":
        filled = np.pad(samples, (0, _filled_length(len(samples), rate, settings) - len(samples)))
        padded = np.pad(filled, margin, "reflect")[:-step]
    else:
        padded = np.zeros(max(len(samples) + 2 * margin, width))
        padded[margin : margin + len(samples)] = samples
    frames = sliding_window_view(padded, width)[::step]
    if settings.kind == "spectrogram":
        return np.concatenate([np.sqrt(power[:, 1:]) for power in _power_spectra(frames, window)])

    count = settings.mel_filters if settings.kind == "mfcc" else settings.size
    filters = _mel_filters(rate, width, count, settings.low_frequency, settings.high_frequency or rate / 2)
    mel = np.maximum(np.concatenate([power @ filters for power in _power_spectra(frames, window)]), settings.floor)
    if settings.kind == "log_mel":
        return np.log(mel)
    if settings.kind == "whisper":
        return _decibels(mel) / 40 + 1
    if settings.kind == "db_mel":
        return 20 * np.log10(mel)
    if settings.kind == "log_log_mel":
        return _decibels(np.maximum(np.log(mel) ** 2, 1e-10))
    cepstra = _decibels(mel) @ _cosine_transform(count, settings.size)
    if settings.energy:
        cepstra[:, 0] = np.sqrt(np.einsum("ts,ts->t", frames, frames) / width)
    return cepstra


def _power_spectra(frames: np.ndarray, window: int) -> Iterator[np.ndarray]:
    weights = _hann_window(window, frames.shape[1])
    for start in range(0, len(frames), _BLOCK_FRAMES):
        magnitudes = np.abs(np.fft.rfft(frames[start : start + _BLOCK_FRAMES] * weights).astype(np.complex64))
        yield np.square(magnitudes, out=magnitudes)


def _decibels(power: np.ndarray) -> np.ndarray:
    decibels = 10 * np.log10(power)
    return np.maximum(decibels, decibels.max() - _DECIBEL_RANGE)


@lru_cache
def _hann_window(size: int, width: int) -> np.ndarray:
    before = (width - size) // 2
    return np.pad(np.hanning(size + 1)[:-1], (before, width - size - before))


@lru_cache
def _mel_filters(rate: int, width: int, count: int, low: float, high: float) -> np.ndarray:
    """[frequency bins, count]: triangles of equal area on Slaney's scale, which is linear up to 1 kHz."""
    knee, mels_at_knee, log_step = 1000.0, 15.0, math.log(6.4) / 27
    limits = [
        hz / knee * mels_at_knee if hz < knee else mels_at_knee + math.log(hz / knee) / log_step for hz in (low, high)
    ]
    mels = np.linspace(limits[0], limits[1], count + 2)
    corners = np.where(mels < mels_at_knee, mels / mels_at_knee * knee, knee * np.exp((mels - mels_at_knee) * log_step))
    bins = np.fft.rfftfreq(width, 1 / rate)
    triangles = [np.interp(bins, hz, [0, 2 / (hz[2] - hz[0]), 0]) for hz in sliding_window_view(corners, 3)]
    return np.stack(triangles, axis=1).astype(np.float32)


@lru_cache
def _cosine_transform(inputs: int, outputs: int) -> np.ndarray:
    """[inputs, outputs]: the orthonormal DCT-II."""
    basis = np.cos(np.outer(np.arange(inputs) + 0.5, np.arange(outputs)) * np.pi / inputs)
    return basis / np.linalg.norm(basis, axis=0)


def _delta(features: np.ndarray, order: int) -> np.ndarray:
    """The derivative of a polynomial fitted to nine frames. Frames near an end share the outermost fit."""
    width = min(_DELTA_WIDTH, len(features))
    if width <= order:
        return np.zeros_like(features)
    weights = math.factorial(order) * np.linalg.pinv(np.vander(np.arange(width) - width // 2, order + 1))[0]
    inner = sliding_window_view(features, width, axis=0) @ weights
    return np.pad(inner, ((width // 2, (width - 1) // 2), (0, 0)), "edge")
