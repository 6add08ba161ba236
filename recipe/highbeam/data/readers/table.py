"""CSV and TSV manifests, whose header names the columns."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import AudioPaths, ReadOptions, at, id_from_audio, seconds
from highbeam.errors import HighbeamError, suggest
from highbeam.files import read_lines

# Each field's own name, then what other tools call it.
COLUMN_NAMES = {
    "id": ("id", "utt_id", "utterance_id", "uttid", "key"),
    "text": ("text", "transcript", "transcription", "sentence", "target", "tgt_text", "wrd"),
    "audio": ("audio", "path", "file", "wav", "filename", "file_name", "wav_filename", "audio_filepath", "audio_path"),
    "source": ("source", "src_text"),
    "speaker": ("speaker", "speaker_id", "spk_id", "client_id"),
    "start": ("start", "offset", "start_time"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
_HEADER_WITHIN = 20  # lines
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_table(path: Path, options: ReadOptions) -> Iterator[Utterance]:
    """A table has `text`, and `audio` or `source`. `duration` counts only together with `start`."""
    for name in options.columns:
        if name not in COLUMN_NAMES:
            raise HighbeamError(f"'columns' has the unknown field {name!r}. {suggest(name, COLUMN_NAMES)}")
    header_line, separator, header = _find_header(path, options)
    with at(path, header_line):
        columns = _columns(header, options.columns)
    paths = AudioPaths(path.parent, options)
    rows = (row for row in _rows(path, separator, header_line) if any(row[1]) and row[1] != header)
    for position, (line, cells) in enumerate(rows, start=1):
        with at(path, line):
            if any(cells[len(header) :]):
                raise HighbeamError(
                    f"{len(cells)} cells, but {len(header)} columns. Is there a {separator!r} in a text?"
                )
            if len(cells) < len(header) and any('"' in cell for cell in cells):
                raise HighbeamError(f"{len(cells)} cells, but {len(header)} columns. Is there a line break in a text?")
            row = {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}
            utterance = _utterance(row, position, separator, paths, options)
        yield utterance


def _utterance(
    row: Mapping[str, str], position: int, separator: str, paths: AudioPaths, options: ReadOptions
) -> Utterance:
    def time(name: str) -> float | None:
        # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
        value = row.get(name, "").replace(",", ".") if separator == ";" else row.get(name)
        return seconds(value) if value else None

    start, end = time("start"), time("end")
    if end is None and start is not None and (duration := time("duration")):
        end = start + duration
    if "id" in row and not row["id"]:
        raise HighbeamError("the id is empty")
    name = row.get("id") or (id_from_audio(row["audio"], start) if "audio" in row else f"line-{position}")
    return Utterance(
        name,
        audio=paths(row["audio"]) if "audio" in row else None,
        text=options.transcript(row.get("text") or None, name),
        source=" ".join(row["source"].split()) if "source" in row else None,
        start=start or None,
        end=end,
        speaker=row.get("speaker") or None,
    )


def _find_header(path: Path, options: ReadOptions) -> tuple[int, str, list[str]]:
    """The first line with columns for an input and a text, its separator, and its cells."""
    for number, line in enumerate(islice(read_lines(path), _HEADER_WITHIN), start=1):
        for separator in "\t,;|":
            cells = [_unquoted(cell) for cell in line.split(separator)]
            found = {field for field in COLUMN_NAMES if _matches(cells, field, options.columns)}
            if found & {"audio", "source"} and ("text" in found or not options.require_text):
                return number, separator, cells
    wanted = {field: options.columns.get(field, field) for field in ("text", "audio", "source")}
    raise HighbeamError(
        f"{path}: the first {_HEADER_WITHIN} lines hold no header with the columns {wanted['text']!r} and "
        f"{wanted['audio']!r} or {wanted['source']!r}. Add one, or name yours, as in columns={{'text': 'words'}}."
    )


def _columns(header: list[str], chosen: Mapping[str, str]) -> dict[str, int]:
    columns = {}
    for field in COLUMN_NAMES:
        matches = _matches(header, field, chosen)
        if len(matches) > 1:
            names = [header[index] for index in matches]
            raise HighbeamError(f"the columns {names} could each be {field!r}. Choose with columns={{{field!r}: ...}}")
        if matches:
            columns[field] = matches[0]
        elif field in chosen:
            raise HighbeamError(f"there is no column {chosen[field]!r}. {suggest(chosen[field], header)}")
    return columns


def _matches(header: list[str], field: str, chosen: Mapping[str, str]) -> list[int]:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    def named(*names: str) -> list[int]:
        return [index for index, cell in enumerate(header) if plain(cell) in map(plain, names)]

    if field in chosen:
        return named(chosen[field])
    taken = named(*chosen.values())
    return [index for index in named(field) or named(*COLUMN_NAMES[field]) if index not in taken]


def _rows(path: Path, separator: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(read_lines(path), header_line, None)
    if separator in "\t|":
        # Such files are mostly written without quoting, so a lone quotation mark is text and must not swallow lines.
        for number, line in enumerate(lines, start=header_line + 1):
            yield number, [_unquoted(cell) for cell in line.split(separator)]
        return
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise HighbeamError(f"{path}, line {number}: {error}. Check its quotation marks.") from None


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell.strip())
    return (quoted[1].replace('""', '"') if quoted else cell).strip()
