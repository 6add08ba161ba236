"""Plain text, one sentence per line. Line n has the id `line-n`."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from highbeam.data.corpus import Utterance
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines


def read_text(path: StrPath) -> Iterator[Utterance]:
    """Text without an input, for a language model. Blank lines are not sentences."""
    for number, line in enumerate(read_lines(path), start=1):
        if words := line.split():
            yield Utterance(f"line-{number}", " ".join(words))


def read_parallel(source: StrPath, targets: Sequence[StrPath]) -> Iterator[Utterance]:
    """Files that correspond line by line. Further targets are alternatives. Blank lines count, except at the end."""
    files = [source, *targets]
    blank: list[Utterance] = []
    for number, lines in enumerate(zip_longest(*map(read_lines, files)), start=1):
        texts = [" ".join((line or "").split()) for line in lines]
        utterance = Utterance(f"line-{number}", texts[1], tuple(texts[2:]), source=texts[0])
        if not any(texts):
            blank.append(utterance)
            continue
        if None in lines:
            counts = ", ".join(f"{file} has {sum(1 for _ in read_lines(file))}" for file in files)
            raise HighbeamError(f"Parallel text needs equally many lines, but {counts}.")
        yield from blank
        blank.clear()
        yield utterance
