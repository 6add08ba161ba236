"""NIST's time-marked formats: reference segments (STM) and hypothesis words (CTM)."""

import math
import re
from collections import defaultdict
from typing import NamedTuple

from highbeam.errors import HighbeamError
from highbeam.scoring.formats import TranscriptFile
from highbeam.scoring.text import Alternation, Text, Transcript, parse_sclite, sclite_word

_CONFIDENCE = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|inf|nan)|<?na>?", re.IGNORECASE)
_IGNORED = {"ignore_time_segment_in_scoring", "ignoretimesegmentinscoring"}

Channel = tuple[str, str]  # recording and channel, in lower case as sclite compares them


class _Segment(NamedTuple):
    start: float
    end: float
    transcript: Transcript
    ignored: bool


class _Word(NamedTuple):
    """One word, or a whole alternation."""

    start: float
    middle: float
    text: Text
    line: int


def read_timed(stm: TranscriptFile, ctm: TranscriptFile) -> tuple[list[Transcript], list[Transcript]]:
    """The reference segments, and for each the hypothesis words that fall to it.

    As in sclite, a word goes to the first segment that ends after the word's middle, or else to the last one.
    """
    segments, words = _read_stm(stm), _read_ctm(ctm)
    for channel in words:
        if channel not in segments:
            raise HighbeamError(f"{ctm.place(words[channel][0].line)}: {_name(channel)} is not in {stm.path}.")
    references, hypotheses = [], []
    for channel, in_channel in segments.items():
        if channel not in words and not all(segment.ignored for segment in in_channel):
            raise HighbeamError(
                f"{ctm.path}: has no line for {_name(channel)} ({stm.place(in_channel[0].transcript.line)}). "
                f"If nothing was recognised there, add the line '{' '.join(channel)} 0 0 @'."
            )
        in_channel.sort(key=lambda segment: segment.start)
        waiting = sorted(words[channel], key=lambda word: word.start)[::-1]
        for segment in in_channel:
            heard: list[str | Alternation] = []
            while waiting and (waiting[-1].middle < segment.end or segment is in_channel[-1]):
                heard += waiting.pop().text
            if not segment.ignored:
                references.append(segment.transcript)
                hypotheses.append(segment.transcript._replace(texts=(tuple(heard),)))
    return references, hypotheses


def _read_stm(file: TranscriptFile) -> dict[Channel, list[_Segment]]:
    segments = defaultdict(list)
    for number, line in file.entries():
        fields, place = line.split(), file.place(number)
        if len(fields) < 5:
            raise HighbeamError(f"{place}: expected 'recording channel speaker start end [<labels>] words'.")
        recording, channel, speaker, *times = fields[:5]
        start, end = (_seconds(time, place) for time in times)
        if end < start:
            raise HighbeamError(f"{place}: the segment ends at {end} s, before its start at {start} s.")
        words = fields[6:] if fields[5:] and fields[5].startswith("<") else fields[5:]
        text = parse_sclite(" ".join(words), place)
        transcript = Transcript(f"{recording}/{channel}/{speaker}/{start}-{end}", number, (text,), speaker)
        ignored = any(word.lower() in _IGNORED for word in words)
        segments[recording.lower(), channel.lower()].append(_Segment(start, end, transcript, ignored))
    return segments


def _read_ctm(file: TranscriptFile) -> dict[Channel, list[_Word]]:
    words: dict[Channel, list[_Word]] = defaultdict(list)
    options: list[list[_Word]] = []  # of the alternation that is open
    for number, line in file.entries():
        fields, place = line.split(), file.place(number)
        if len(fields) < 5 or (fields[5:] and not _CONFIDENCE.fullmatch(fields[5])):
            raise HighbeamError(f"{place}: expected 'recording channel start duration word [confidence]'.")
        in_channel, marker = words[fields[0].lower(), fields[1].lower()], fields[4].upper()
        if marker not in ("<ALT_BEGIN>", "<ALT>", "<ALT_END>"):
            start, duration = _seconds(fields[2], place), _seconds(fields[3], place)
            word = _Word(start, start + duration / 2, sclite_word(fields[4]), number)
            (options[-1] if options else in_channel).append(word)
        elif (marker == "<ALT_BEGIN>") == bool(options):
            raise HighbeamError(f"{place}: {marker} comes {'inside' if options else 'outside'} an alternation.")
        elif marker != "<ALT_END>":
            options.append([])
        else:
            members = [word for option in options for word in option]
            alternation = Alternation(tuple(tuple(item for word in option for item in word.text) for option in options))
            start = min((word.start for word in members), default=0)
            in_channel.append(_Word(start, max((word.middle for word in members), default=0), (alternation,), number))
            options = []
    if options:
        raise HighbeamError(f"{file.path}: the last <ALT_BEGIN> lacks its <ALT_END>.")
    return words


def _seconds(field: str, place: str) -> float:
    try:
        seconds = float(field)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise HighbeamError(f"{place}: expected a time in seconds such as 1.25, found {field!r}.")
    return seconds


def _name(channel: Channel) -> str:
    return f"recording {channel[0]!r}, channel {channel[1]!r}"
