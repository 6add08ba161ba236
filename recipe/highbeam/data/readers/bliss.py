"""RASR's Bliss XML corpora, with sub-corpora and included files."""

import gzip
import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import AudioPaths, ReadOptions, at, seconds
from highbeam.errors import HighbeamError

MAX_INCLUDE_DEPTH = 16
_INCLUDE = re.compile(rb"""<include\s+file\s*=\s*["']([^"']*)""")


def included_files(path: Path, depth: int = 0) -> list[Path]:
    """The files that a corpus includes, directly or not, found without parsing it."""
    _check_depth(path, depth)
    with _open(path) as file:
        names = [name for line in file if b"<include" in line for name in _INCLUDE.findall(line)]
    direct = filter(Path.exists, (path.parent / html.unescape(name.decode()) for name in names))
    return [file for included in direct for file in (included, *included_files(included, depth + 1))]


def read_bliss(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """An id is the segment's full name, `corpus/subcorpus/recording/segment`."""
    return _read(path, options, outer=[], depth=0)


class _Scope:
    """A corpus, sub-corpus or recording that is open."""

    def __init__(self, element: ElementTree.Element, name: str | None, speaker: str | None) -> None:
        self.element = element
        self.name = name
        self.speaker = speaker
        self.segments = 0


def _read(path: Path, options: ReadOptions, outer: list[_Scope], depth: int) -> Iterator[Utterance]:
    _check_depth(path, depth)
    paths = AudioPaths(path.parent, options)
    scopes = list(outer)
    in_segment = False
    for event, element in _events(path):
        if len(scopes) == len(outer) and element.tag != "corpus":
            raise HighbeamError(f"{path}: not a Bliss corpus: its root is <{element.tag}>, not <corpus>.")
        if element.tag in ("corpus", "subcorpus", "recording"):
            if event == "start":
                # An included file continues the corpus that includes it.
                name = None if element.tag == "corpus" and outer else element.get("name", "")
                scopes.append(_Scope(element, name, scopes[-1].speaker if scopes else None))
            else:
                scopes.pop()
                if scopes:
                    del scopes[-1].element[:]  # keeps the memory constant
        elif element.tag == "segment":
            in_segment = event == "start"
            if event == "end":
                yield _utterance(element, scopes, path, paths, options)
        elif event == "end" and element.tag == "speaker" and not in_segment:
            scopes[-1].speaker = element.get("name")
        elif event == "end" and element.tag == "include":
            yield from _read(path.parent / element.get("file", ""), options, scopes, depth + 1)


def _utterance(
    segment: ElementTree.Element, scopes: list[_Scope], path: Path, paths: AudioPaths, options: ReadOptions
) -> Utterance:
    recording = scopes[-1]
    recording.segments += 1
    own_name = segment.get("name", str(recording.segments))
    name = "/".join([*(scope.name for scope in scopes if scope.name is not None), own_name])
    orth, speaker, end = segment.find("orth"), segment.find("speaker"), segment.get("end", "inf")
    with at(f"{path}, segment {name!r}"):
        return Utterance(
            name,
            options.transcript(None if orth is None else "".join(orth.itertext()), name),
            audio=paths(recording.element.attrib["audio"]),
            start=seconds(segment.get("start", 0)) or None,
            end=None if end == "inf" else seconds(end),
            speaker=recording.speaker if speaker is None else speaker.get("name"),
            channel=int(segment.attrib["track"]) if "track" in segment.attrib else None,
        )


def _events(path: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    try:
        with _open(path) as file:
            yield from ElementTree.iterparse(file, ("start", "end"))
    except (ElementTree.ParseError, OSError, EOFError, LookupError, ValueError) as error:
        raise HighbeamError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _check_depth(path: Path, depth: int) -> None:
    if depth > MAX_INCLUDE_DEPTH:
        raise HighbeamError(f"{path}: includes are nested more than {MAX_INCLUDE_DEPTH} deep. Does it include itself?")
