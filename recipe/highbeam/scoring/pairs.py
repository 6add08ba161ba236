"""Joining each reference with its hypothesis. Nothing is dropped: what does not pair up is an error."""

import re
from collections.abc import Callable
from typing import NamedTuple

from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam.scoring.formats import TranscriptFile
from highbeam.scoring.options import ScoringOptions
from highbeam.scoring.text import Text, Transcript
from highbeam.scoring.timed import read_timed

_IDS_LISTED = 3
_SURELY_AN_ID = re.compile(r"[a-z]\d|_|\w-\d", re.IGNORECASE)
_FEWEST_UNIQUE_WORDS_TO_DOUBT = 12


class Pair(NamedTuple):
    id: str
    references: tuple[Text, ...]
    hypothesis: Text
    speaker: str | None = None


class Pairing(NamedTuple):
    pairs: list[Pair]  # in the order of the reference
    formats: tuple[str, str]  # that the two files were read in


def read_pairs(
    reference: StrPath, hypothesis: StrPath, options: ScoringOptions, utt2spk: StrPath | None = None
) -> Pairing:
    files = TranscriptFile(reference), TranscriptFile(hypothesis)
    formats = _choose_formats(*files, options)
    if formats == ("stm", "ctm"):
        references, hypotheses = read_timed(*files)
        _index(files[0], references, str.lower)
    elif {"stm", "ctm"} & set(formats):
        raise HighbeamError(
            f"An STM reference goes with a CTM hypothesis, but {reference} is {formats[0]} and {hypothesis} is "
            f"{formats[1]}."
        )
    else:
        references, hypotheses = files[0].read(formats[0]), files[1].read(formats[1])
        if "plain" in formats:
            _check_line_counts(files, references, hypotheses)
        else:
            # sclite takes no notice of an id's case, and its users' files rely on that.
            hypotheses = _in_reference_order(files, references, hypotheses, str.lower if "trn" in formats else str)
    if not references:
        raise HighbeamError(f"{reference}: holds no utterances.")
    speaker_of = _listed_speakers(utt2spk) if utt2spk else _own_speakers(options.speaker_pattern)
    pairs = [
        Pair(said.id, said.texts, heard.texts[0], speaker_of(said))
        for said, heard in zip(references, hypotheses, strict=True)
    ]
    return Pairing(pairs, formats)


def _choose_formats(reference: TranscriptFile, hypothesis: TranscriptFile, options: ScoringOptions) -> tuple[str, str]:
    first = options.reference_format or reference.recognise()
    second = options.hypothesis_format or hypothesis.recognise()
    if options.reference_format is None and options.hypothesis_format is None:
        _refuse_doubtful_ids(reference, hypothesis, {first, second})
    if first is None and second in ("tsv", "kaldi") and _are_line_numbers(hypothesis.read(second), reference):
        first = "plain"
    # Opposite a file with ids, the first word of each line has to be an id as well.
    without_ids = "plain" if {first, second} <= {"plain", None} else "kaldi"
    return first or without_ids, second or without_ids


def _refuse_doubtful_ids(reference: TranscriptFile, hypothesis: TranscriptFile, recognised: set[str | None]) -> None:
    """Ids scored as words, or first words taken for ids, would give a believable and wrong rate."""
    if not recognised <= {None, "kaldi"}:
        return
    lines, heard = ([line.split() for _, line in file.entries()] for file in (reference, hypothesis))
    starts, heard_starts = [words[0] for words in lines], [words[0] for words in heard]
    if "kaldi" in recognised:
        only_digits = all(word.isdigit() for words in lines for word in words)
        doubtful = bool(lines) and (only_digits or (len(lines) == 1 and not _SURELY_AN_ID.search(starts[0])))
    else:
        unique = len(set(starts)) == len(starts)
        shuffled = starts != heard_starts and sorted(starts) == sorted(heard_starts)
        mostly_shared = len(set(starts) & set(heard_starts)) > 0.9 * len(starts)
        doubtful = unique and (shuffled or (mostly_shared and len(starts) >= _FEWEST_UNIQUE_WORDS_TO_DOUBT))
    if doubtful:
        raise HighbeamError(
            f"{reference.path}: cannot tell whether each line starts with an id or with a word (such as "
            f"{starts[0]!r}). Give the format: 'kaldi' for ids, 'plain' for none."
        )


def _are_line_numbers(hypotheses: list[Transcript], reference: TranscriptFile) -> bool:
    """Whether ids only count the lines of a text file, and the reference does not carry them."""
    if {heard.id for heard in hypotheses} & {said.id for said in reference.read("kaldi")[:_IDS_LISTED]}:
        return False
    numbers = [re.split(r"\D", heard.id)[-1].lstrip("0") for heard in hypotheses]
    return numbers == [str(number) for number in range(1, len(numbers) + 1)]


def _check_line_counts(
    files: tuple[TranscriptFile, TranscriptFile], references: list[Transcript], hypotheses: list[Transcript]
) -> None:
    if len(references) != len(hypotheses):
        raise HighbeamError(
            f"Text without ids is matched line by line, but {files[0].path} has {len(references)} lines and "
            f"{files[1].path} has {len(hypotheses)}. An empty line counts as an empty sentence."
        )


def _in_reference_order(
    files: tuple[TranscriptFile, TranscriptFile],
    references: list[Transcript],
    hypotheses: list[Transcript],
    key: Callable[[str], str],
) -> list[Transcript]:
    if references and hypotheses and {key(said.id) for said in references}.isdisjoint(key(h.id) for h in hypotheses):
        raise HighbeamError(
            f"The files share no id: {files[0].path} starts with {references[0].id!r} and {files[1].path} with "
            f"{hypotheses[0].id!r}. If one of them has no ids, give it the format 'plain' to match line by line."
        )
    said, heard = _index(files[0], references, key), _index(files[1], hypotheses, key)
    complaints = [
        _complaint(files[0], [said[name] for name in said if name not in heard], f"missing from {files[1].path}"),
        _complaint(files[1], [heard[name] for name in heard if name not in said], f"not in {files[0].path}"),
    ]
    if any(complaints):
        raise HighbeamError(" ".join(filter(None, complaints)))
    return [heard[name] for name in said]


def _complaint(file: TranscriptFile, strays: list[Transcript], fault: str) -> str:
    if not strays:
        return ""
    listed = ", ".join(repr(stray.id) + f" (line {stray.line})" * bool(stray.line) for stray in strays[:_IDS_LISTED])
    subject = f"1 id of {file.path} is" if len(strays) == 1 else f"{len(strays)} ids of {file.path} are"
    return f"{subject} {fault}: {listed}{', ...' if len(strays) > _IDS_LISTED else '.'}"


def _index(file: TranscriptFile, transcripts: list[Transcript], key: Callable[[str], str]) -> dict[str, Transcript]:
    by_id: dict[str, Transcript] = {}
    for transcript in transcripts:
        first = by_id.setdefault(key(transcript.id), transcript)
        if first is not transcript:
            origin = f" from line {first.line}" if first.line else ""
            raise HighbeamError(f"{file.place(transcript.line)}: the id {transcript.id!r} is repeated{origin}.")
    return by_id


def _own_speakers(pattern: str) -> Callable[[Transcript], str | None]:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise HighbeamError(f"The speaker pattern {pattern!r} is no regular expression: {error}.") from None

    def speaker_of(transcript: Transcript) -> str | None:
        return transcript.speaker or (match[0] if (match := search(transcript.id)) else None)

    return speaker_of


def _listed_speakers(utt2spk: StrPath) -> Callable[[Transcript], str]:
    file = TranscriptFile(utt2spk)
    listed = _index(file, file.read("kaldi"), str)

    def speaker_of(transcript: Transcript) -> str:
        if transcript.id not in listed or len(listed[transcript.id].texts[0]) != 1:
            raise HighbeamError(f"{utt2spk}: has no line of the form '{transcript.id} SPEAKER'.")
        return str(listed[transcript.id].texts[0][0])

    return speaker_of
