"""RETURNN's Ogg zip: `NAME.zip` holds `NAME.txt`, a Python list of dicts, and the audio under `NAME/`."""

import ast
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import ReadOptions, at
from highbeam.errors import HighbeamError
from highbeam.files import read_lines

_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ENTRY = re.compile(rf"""[\s\[,]*+(\{{(?:{_STRING}|[^{{}}'"]++)*+\}})""")


def read_ogg_zip(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    return (utterance for utterance, _ in timed_utterances(path, options))


def timed_utterances(path: Path, options: ReadOptions, index: Path | None = None) -> Iterator[tuple[Utterance, float]]:
    """Each utterance with its listed duration.

    `index` replaces the list in the zip file. An unpacked folder `NAME` has it beside it, as `NAME.txt`.
    """
    path = Path(os.path.abspath(path))
    unpacked = path.is_dir()
    name, members, listing = path.name, set(), ""
    with at(path):
        if not unpacked:
            with zipfile.ZipFile(path) as archive:
                members = set(archive.namelist())
                name = _content_name(path, members)
                listing = "" if index else archive.read(f"{name}.txt").decode("utf-8-sig")
    if index or unpacked:
        listing = "\n".join(read_lines(index or f"{path}.txt"))
    for number, entry in enumerate(_entries(listing, path), start=1):
        with at(f"{path}, entry {number} of {name}.txt"):
            file = entry.get("file")
            tag = entry.get("seq_name") or entry["file"]
            utterance = Utterance(tag, options.transcript(entry.get("text"), tag), speaker=entry.get("speaker_name"))
            if file and unpacked:
                utterance = utterance._replace(audio=f"{path}/{file}")
            elif file:
                member = file if file in members and f"{name}/{file}" not in members else f"{name}/{file}"
                utterance = utterance._replace(audio=str(path), member=member)
            duration = float(entry.get("duration", 0))
        yield utterance, duration


def _content_name(path: Path, members: set[str]) -> str:
    """The name inside, which stays when the zip file is renamed."""
    lists = [member.removesuffix(".txt") for member in members if member.endswith(".txt") and "/" not in member]
    return lists[0] if len(lists) == 1 else path.stem


def _entries(listing: str, path: Path) -> Iterator[dict[str, Any]]:
    # One dict at a time: the syntax tree of a whole list takes gigabytes.
    position = 0
    while match := _ENTRY.match(listing, position):
        try:
            entry = ast.literal_eval(match[1])
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            break
        yield entry
        position = match.end()
    if listing[position:].strip(" \t\r\n,[") != "]":
        line = listing.count("\n", 0, position) + 1
        raise HighbeamError(f"{path}: after line {line}, its index is not a list of dicts with plain values.")
