"""Reading an utterance's samples from WAV, FLAC, Ogg, MP3 or NIST Sphere, at any rate and channel count."""

import io
import re
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO

import numpy as np
import soundfile
import soxr

from highbeam.data.corpus import Utterance
from highbeam.errors import HighbeamError

MAX_SECONDS = 4 * 3600  # per utterance; longer recordings need segments
_END_TOLERANCE = 0.5  # seconds that a segment may reach past its recording, as in Kaldi
_OGG_PAGE_SAMPLES = 255 * 4096  # at most
_UNKNOWN_WAV_BYTES = 0x7FFF0000  # a program that writes to a pipe claims at least this size


def read_audio(utterance: Utterance, sample_rate: int | None = None) -> tuple[np.ndarray, int]:
    """Mono float32 samples and their rate, which is `sample_rate` if that is given."""
    with _opened(utterance) as recording:
        first, count = _segment(utterance, recording)
        # libsndfile lands on a wrong sample when it seeks into an Ogg file's last page.
        landing = min(first, max(recording.frames - _OGG_PAGE_SAMPLES, 0)) if recording.format == "OGG" else first
        if landing:
            recording.seek(landing)
        channels = recording.read(first - landing + count, dtype="float32", always_2d=True)[first - landing :]
        rate = recording.samplerate
        if len(channels) < count and recording.format != "MP3":  # whose header holds an estimate
            raise HighbeamError(f"the file is cut short: it has {len(channels)} of {count} samples")
        if not np.isfinite(channels).all():
            raise HighbeamError("some samples are not finite")
    only_channel = 0 if channels.shape[1] == 1 else utterance.channel
    samples = channels.mean(axis=1) if only_channel is None else channels[:, only_channel]
    if utterance.resampled_to:
        samples, rate = _resample(samples, rate, utterance.resampled_to), utterance.resampled_to
    return _resample(samples, rate * utterance.speed, sample_rate or rate), sample_rate or rate


def audio_extent(utterance: Utterance) -> tuple[int, int]:
    """The number of samples and their rate, from the recording's header alone, before any resampling."""
    with _opened(utterance) as recording:
        return _segment(utterance, recording)[1], recording.samplerate


def check_audio(utterance: Utterance) -> tuple[int, int]:
    """As `audio_extent`, but also decode the last sample, which a truncated file lacks."""
    with _opened(utterance) as recording:
        first, count = _segment(utterance, recording)
        if recording.format == "FLAC":  # the other formats show it in the header
            recording.seek(first + count - 1)
            if not len(recording.read(1)):
                raise HighbeamError("the file is cut short")
        return count, recording.samplerate


def describe_audio(utterance: Utterance) -> str:
    """The file and the utterance, to start a message."""
    place = f"{utterance.audio}:{utterance.member}" if utterance.member else str(utterance.audio)
    return place if place == utterance.id else f"{place} (utterance {utterance.id!r})"


def _resample(samples: np.ndarray, rate: float, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


@contextmanager
def _opened(utterance: Utterance) -> Iterator[soundfile.SoundFile]:
    """Open a recording. Any failure while it is open is reported with the file and the utterance."""
    if utterance.audio is None:
        raise HighbeamError(f"Utterance {utterance.id!r} has no audio.")
    try:
        with soundfile.SoundFile(_source(utterance.audio, utterance.member)) as recording:
            _check_header(utterance, recording)
            yield recording
    except soundfile.LibsndfileError as error:
        raise HighbeamError(f"{describe_audio(utterance)}: broken or not audio ({error.error_string})") from None
    except (HighbeamError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise HighbeamError(f"{describe_audio(utterance)}: {getattr(error, 'strerror', None) or error}.") from None


def _source(path: str, member: str | None) -> str | IO[bytes]:
    if member is not None:
        try:
            return io.BytesIO(_archive(path).read(member))
        except KeyError:
            raise HighbeamError("the zip file has no such member") from None
    with open(path, "rb", buffering=0) as file:
        header = file.read(1024)
    if header.startswith(b"NIST_1A") and b"embedded-shorten" in header:
        return io.BytesIO(_unshorten(path))
    return path


@lru_cache(maxsize=64)
def _archive(path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


@lru_cache(maxsize=1)  # a recording's segments follow each other
def _unshorten(path: str) -> bytes:
    program = shutil.which("sph2pipe")
    if program is None:
        raise HighbeamError("this Sphere file is compressed with shorten, which needs `sph2pipe` on the PATH")
    result = subprocess.run([program, "-f", "wav", "-p", path], capture_output=True, check=False)
    if result.returncode:
        raise HighbeamError(f"sph2pipe failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def _check_header(utterance: Utterance, recording: soundfile.SoundFile) -> None:
    if utterance.sample_rate not in (None, recording.samplerate):
        raise HighbeamError(f"the rate is {recording.samplerate} Hz, but the corpus says {utterance.sample_rate} Hz")
    if utterance.channel is not None and not 0 <= utterance.channel < recording.channels:
        raise HighbeamError(f"there is no channel {utterance.channel} among its {recording.channels}, counted from 0")
    # libsndfile reads what is left of a truncated file, and mentions the loss only in its log.
    log = recording.extra_info
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    short_wav = sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_WAV_BYTES
    if short_wav or "lacks an end-of-stream bit" in log or "Junk after the last page" in log:
        raise HighbeamError("the file is cut short")


def _segment(utterance: Utterance, recording: soundfile.SoundFile) -> tuple[int, int]:
    """The first sample and the number of samples."""
    rate, duration = recording.samplerate, recording.frames / recording.samplerate
    start, end = utterance.start or 0.0, duration if utterance.end is None else utterance.end
    if not recording.frames:
        raise HighbeamError("the file holds no samples")
    if not (0 <= start < min(end, duration) and end <= duration + _END_TOLERANCE):
        raise HighbeamError(f"the segment from {start:g} s to {end:g} s is not within its {duration:g} s")
    if end - start > MAX_SECONDS:
        raise HighbeamError(
            f"{end - start:.0f} s is above the limit of {MAX_SECONDS} s. Cut it into segments, or, "
            "if its header is wrong because it was written to a pipe, encode it again"
        )
    first = round(start * rate)
    return first, min(round(end * rate), recording.frames) - first
