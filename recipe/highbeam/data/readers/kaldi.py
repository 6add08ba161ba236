"""Kaldi data directories: `wav.scp`, `text`, and optionally `segments` and `utt2spk`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import AudioPaths, ReadOptions, at, seconds
from highbeam.data.readers.pipes import Recording, recording_from_command
from highbeam.errors import HighbeamError
from highbeam.files import read_lines

_FILES = ("wav.scp", "text", "segments", "utt2spk")


def kaldi_files(folder: Path) -> list[Path]:
    return [folder / name for name in _FILES if (folder / name).exists()]


def read_kaldi(folder: Path, options: ReadOptions) -> Iterator[Utterance]:
    paths = AudioPaths(folder, options)
    has_segments = (folder / "segments").exists()
    listing = folder / ("segments" if has_segments else "wav.scp")
    texts = _Lookup(folder / "text", optional=not options.require_text)
    speakers = _Lookup(folder / "utt2spk", optional=True)
    sources = (
        {name: (line, value) for line, name, value in _entries(folder / "wav.scp", unique=True)} if has_segments else {}
    )

    def recording(line: int, value: str) -> Recording:
        with at(folder / "wav.scp", line):
            if value.endswith("|"):
                return recording_from_command(value[:-1].strip(), paths, options)
            if re.search(r"\.ark:\d+$", value):
                raise HighbeamError("audio inside a Kaldi archive is not supported")
            return Recording(paths(value))

    segmented_recording = cache(recording)  # so that a command runs once for all of its segments
    for line, name, value in _entries(listing):
        with at(listing, line):
            text = options.transcript(texts.pop(name), name)
            source, start, end, channel = _segment(value) if has_segments else (name, None, None, None)
            if has_segments and source not in sources:
                raise HighbeamError(f"the recording {source!r} is not in wav.scp")
        audio = segmented_recording(*sources[source]) if has_segments else recording(line, value)
        if channel is not None and audio.channel is None:
            audio = replace(audio, channel=channel)
        yield audio.utterance(name, text, start, end, speakers.pop(name))
    if (unused := texts.first_unused()) is not None:
        raise HighbeamError(f"{folder / 'text'}: {unused!r} is not in {listing.name}, or has two transcripts.")


def _segment(value: str) -> tuple[str, float, float | None, int | None]:
    """The recording, start, end and channel. An end of -1 is the recording's end."""
    fields = value.split()
    if len(fields) not in (3, 4):
        raise HighbeamError("expected an utterance, a recording, a start and an end")
    end = None if fields[2] in ("-1", "-1.0") else seconds(fields[2])
    return fields[0], seconds(fields[1]), end, int(fields[3]) if len(fields) == 4 else None


def _entries(path: Path, unique: bool = False) -> Iterator[tuple[int, str, str]]:
    """The number, the key and the rest of each line."""
    seen = set()
    for number, line in enumerate(read_lines(path), start=1):
        if fields := line.split(None, 1):
            if unique:
                if fields[0] in seen:
                    raise HighbeamError(f"{path}, line {number}: {fields[0]!r} occurs a second time.")
                seen.add(fields[0])
            yield number, fields[0], fields[1].strip() if len(fields) == 2 else ""


class _Lookup:
    """A table that is read only as far as needed. Kaldi sorts its files alike, so then nothing piles up in memory."""

    def __init__(self, path: Path, optional: bool) -> None:
        self._path = path
        self._entries = iter(()) if optional and not path.exists() else _entries(path)
        self._passed: dict[str, str] = {}

    def pop(self, wanted: str) -> str | None:
        if wanted in self._passed:
            return self._passed.pop(wanted)
        for line, name, value in self._entries:
            if name == wanted:
                return value
            if name in self._passed:
                raise HighbeamError(f"{name!r} occurs a second time in line {line} of {self._path.name}")
            self._passed[name] = value
        return None

    def first_unused(self) -> str | None:
        return next(iter(self._passed), None) or next((name for _, name, _ in self._entries), None)
