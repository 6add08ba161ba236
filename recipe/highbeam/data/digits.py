"""Connected digits, joined from the single digits of the Free Spoken Digit Dataset."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from highbeam.data.audio import read_audio
from highbeam.data.corpus import PARTS, Utterance
from highbeam.errors import HighbeamError

_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_NAME = re.compile(r"(?:.*/)?(\d)_([a-z]+)_(\d+)\.wav")
_RATE = 8000
_LONGEST_PAUSE = _RATE // 10
_PAUSE_NOISE = 2e-4  # real recordings have no digital silence


def single_digits(source: Path) -> dict[str, list[Utterance]]:
    """The recordings in a folder or zip file. Takes 0-4 are the official test set; 5-7 of the rest serve as dev."""
    files: list[tuple[str, str | None]]
    if source.is_dir():
        files = [(str(file), None) for file in source.rglob("*.wav")]
    elif zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            files = [(str(source), member) for member in archive.namelist()]
    else:
        raise HighbeamError(f"{source}: expected the Free Spoken Digit Dataset as a folder or a zip file.")
    parts: dict[str, list[Utterance]] = {part: [] for part in PARTS}
    for audio, member in files:
        if match := _NAME.fullmatch(member or audio):
            digit, speaker, take = int(match[1]), match[2], int(match[3])
            single = Utterance(f"{digit}_{speaker}_{take}", _WORDS[digit], audio=audio, member=member, speaker=speaker)
            parts["test" if take < 5 else "dev" if take < 8 else "train"].append(single)
    for part, singles in parts.items():
        if not singles:
            raise HighbeamError(f"{source}: has no {part} recordings named like 7_jackson_32.wav.")
    return {part: sorted(singles) for part, singles in parts.items()}


def connect_digits(singles: list[Utterance], folder: Path, passes: int, max_digits: int) -> Iterator[Utterance]:
    """Write strings of one speaker's digits to `folder`. Each pass uses every recording once, in a new order."""
    random = np.random.RandomState(1)  # unlike Generator, it gives the same numbers in every NumPy release
    folder.mkdir(parents=True, exist_ok=True)
    by_speaker = defaultdict(list)
    for single in singles:
        by_speaker[single.speaker].append((single.text, read_audio(single, _RATE)[0]))

    def pause() -> np.ndarray:
        return random.normal(0, _PAUSE_NOISE, random.randint(_LONGEST_PAUSE))

    for speaker, digits in by_speaker.items():
        count = 0
        for _ in range(passes):
            waiting = [digits[index] for index in random.permutation(len(digits))]
            while waiting:
                length = random.randint(1, max_digits + 1)
                chosen, waiting = waiting[:length], waiting[length:]
                count += 1
                name = f"{folder.name}-{speaker}-{count:04}"
                pieces = [piece for _, samples in chosen for piece in (pause(), samples)]
                soundfile.write(folder / f"{name}.wav", np.concatenate([*pieces, pause()]), _RATE)
                text = " ".join(word for word, _ in chosen)
                yield Utterance(name, text, audio=str(folder / f"{name}.wav"), speaker=speaker)
