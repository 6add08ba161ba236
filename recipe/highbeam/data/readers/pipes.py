"""Commands in a corpus. The usual decoder pipes are understood and never run; any other needs the user's consent."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath

from highbeam.data.corpus import Utterance
from highbeam.data.readers.context import AudioPaths, ReadOptions
from highbeam.errors import HighbeamError

_SHELL_SYNTAX = re.compile(r"[|&;<>`$*?~(){}\[\]\n]")
_QUOTED_PLAINLY = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")


@dataclass(frozen=True)
class Recording:
    """A file, and what a pipe does to it."""

    path: str
    channel: int | None = None
    resampled_to: int | None = None
    speed: float = 1.0

    def utterance(self, name: str, text: str, start: float | None, end: float | None, speaker: str | None) -> Utterance:
        """A stretch of this recording. `start` and `end` refer to the pipe's output."""
        return Utterance(
            name,
            text,
            audio=self.path,
            start=start * self.speed if start else None,
            end=None if end is None else end * self.speed,
            speaker=speaker,
            channel=self.channel,
            resampled_to=self.resampled_to,
            speed=self.speed,
        )


def recording_from_command(command: str, paths: AudioPaths, options: ReadOptions) -> Recording:
    recording = _understood(command)
    if recording is not None:
        return replace(recording, path=paths(recording.path))
    if options.run_command is None:
        raise HighbeamError(
            f"the audio comes from the command `{command}`, which is not a plain flac, sox or sph2pipe call. "
            "If you trust the corpus, import it with allow_commands=True"
        )
    return Recording(options.run_command(command))


@lru_cache(maxsize=16)  # a recording's segments follow each other
def _understood(command: str) -> Recording | None:
    # Only sox may read from a pipe, as it does in Kaldi's speed perturbation.
    recording = None
    for number, stage in enumerate(command.split("|")):
        if _SHELL_SYNTAX.search(_QUOTED_PLAINLY.sub("", stage)):
            return None
        try:
            program, *arguments = shlex.split(stage)
            recording = _PROGRAMS[PurePosixPath(program).name](arguments, recording)
        except (KeyError, ValueError, IndexError):
            return None
        if recording is None or (number == 0 and recording.path == "-"):
            return None
    return recording


def _flac(arguments: list[str], piped: Recording | None) -> Recording | None:
    long_names = {"--decode": "-d", "--stdout": "-c", "--silent": "-s", "--totally-silent": "-s"}
    flags = {
        letter for argument in arguments if argument[0] == "-" for letter in long_names.get(argument, argument)[1:]
    }
    [path] = (argument for argument in arguments if argument[0] != "-")
    return Recording(path) if piped is None and {"c", "d"} <= flags <= {"c", "d", "s"} else None


def _sph2pipe(arguments: list[str], piped: Recording | None) -> Recording | None:
    *flags, path = (argument for argument in arguments if argument != "-p")
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    if piped is not None or not values.keys() <= {"-f", "-c"}:
        return None
    return Recording(path, channel=int(values["-c"]) - 1 if "-c" in values else None)


def _sox(arguments: list[str], piped: Recording | None) -> Recording | None:
    """`sox [format] FILE [format] - [effects]`."""
    before, arguments = _sox_format(arguments)
    after, (output, *effects) = _sox_format(arguments[1:])
    # A rate or channel count for the input would overrule its header.
    if (
        output != "-"
        or not before.keys() <= {"t"}
        or before.get("t") == "raw"
        or (piped is None) == (arguments[0] == "-")
    ):
        return None
    if after.get("c", "1") != "1" or after.get("b", "16") not in ("16", "24", "32"):
        return None
    if not after.get("e", "signed").startswith(("signed", "float")):
        return None
    recording = piped or Recording(arguments[0])
    steps = list(zip(effects[::2], effects[1::2], strict=True))
    for effect, value in [*steps, *([("rate", after["r"])] if "r" in after else [])]:
        if effect == "remix" and value.isdigit() and recording.channel is None:
            recording = replace(recording, channel=int(value) - 1)
        elif effect == "speed" and float(value) > 0:
            recording = replace(recording, speed=recording.speed * float(value))
        elif effect == "rate" and recording.resampled_to is None:
            recording = replace(recording, resampled_to=round(float(value.replace("k", "e3"))))
        elif (effect, value) not in (("channels", "1"), ("remix", "-")):
            return None
    return recording


def _sox_format(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The leading format options by letter, and the remaining arguments."""
    long_names = {"--type": "-t", "--rate": "-r", "--channels": "-c", "--bits": "-b", "--encoding": "-e"}
    options = {}
    while arguments[0].startswith("-") and arguments[0] != "-":
        flag, *arguments = arguments
        flag = long_names.get(flag, flag)
        if flag[1] in "trcbe":
            options[flag[1]] = flag[2:] or arguments.pop(0)
        elif not re.fullmatch(r"-(q|R|D|V\d?)", flag):
            raise ValueError(flag)
    return options, arguments


_PROGRAMS: dict[str, Callable[[list[str], Recording | None], Recording | None]] = {
    "flac": _flac,
    "sph2pipe": _sph2pipe,
    "sox": _sox,
}
