"""Kaldi data directories: `wav.scp`, `text`, and optionally `segments` and `utt2spk`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import AudioPaths, ReadOptions, at, seconds
from highbeam.data.readers.lookup import Lookup
from highbeam.data.readers.pipes import Recording, recording_from_command
from highbeam.errors import HighbeamError
from highbeam.files import read_lines

_FILES = ("wav.scp", "text", "segments", "utt2spk")


def kaldi_files(folder: Path) -> list[Path]:
    return [folder / name for name in _FILES if (folder / name).exists()]


def read_kaldi(folder: Path, options: ReadOptions) -> Iterator[Utterance]:
    texts = _lookup(folder / "text", required=options.require_text)
    speakers = _lookup(folder / "utt2spk", required=False)
    has_segments = (folder / "segments").exists()
    listing = folder / ("segments" if has_segments else "wav.scp")
    recordings = _lookup(folder / "wav.scp", required=True)
    paths = AudioPaths(folder, options)
    for line, name, value in _entries(listing):
        with at(listing, line):
            text = options.transcript(texts.pop(name), name)
            source, start, end, channel = _segment(value) if has_segments else (name, None, None, None)
            if (entry := recordings.find(source)) is None:
                raise HighbeamError(f"the recording {source!r} is not in wav.scp")
        with at(folder / "wav.scp", entry[0]):
            audio = _recording(entry[1], paths, options)
        if channel is not None and audio.channel is None:
            audio = replace(audio, channel=channel)
        yield audio.utterance(name, text, start, end, speakers.pop(name))
    if unused := texts.first_left():
        raise HighbeamError(f"{folder / 'text'}, line {unused[0]}: {unused[1]!r} is not in {listing.name}.")


def _recording(value: str, paths: AudioPaths, options: ReadOptions) -> Recording:
    if value.endswith("|"):
        return recording_from_command(value[:-1].strip(), paths, options)
    if re.search(r"\.ark:\d+$", value):
        raise HighbeamError("audio inside a Kaldi archive is not supported")
    return Recording(paths(value))


def _segment(value: str) -> tuple[str, float, float | None, int | None]:
    """The recording, start, end and channel. An end of -1 is the recording's end."""
    fields = value.split()
    if len(fields) not in (3, 4):
        raise HighbeamError("expected an utterance, a recording, a start and an end")
    end = None if fields[2] in ("-1", "-1.0") else seconds(fields[2])
    return fields[0], seconds(fields[1]), end, int(fields[3]) if len(fields) == 4 else None


def _lookup(path: Path, required: bool) -> Lookup:
    return Lookup(path, _entries(path) if required or path.exists() else ())


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """The number, the key and the rest of each line."""
    for number, line in enumerate(read_lines(path), start=1):
        if fields := line.split(None, 1):
            yield number, fields[0], fields[1].strip() if len(fields) == 2 else ""
