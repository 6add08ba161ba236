"""Bringing a user's corpus into our format, with every recording checked."""

import hashlib
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from highbeam.data.audio import check_audio, describe_audio
from highbeam.data.corpus import Utterance, write_corpus
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, atomic_path
from highbeam.progress import progress_bar

_MOST_FAULTS = 20


@dataclass
class Summary:
    """What an imported corpus holds."""

    utterances: int = 0
    seconds: float = 0.0
    rates: Counter[int] = field(default_factory=Counter)
    first_at_rate: dict[int, str] = field(default_factory=dict)

    def __str__(self) -> str:
        rates = [f"{n} at {rate} Hz, such as {self.first_at_rate[rate]}" for rate, n in self.rates.most_common()]
        return "\n".join(
            [*rates, f"{self.utterances} utterances" + (f", {self.seconds / 3600:.2f} h" if rates else "")]
        )


def import_utterances(path: StrPath, utterances: Iterable[Utterance], origin: StrPath) -> Summary:
    """Write a corpus, unless it is empty or some audio is unusable: then one error lists the faults."""
    summary = Summary()

    def checked() -> Iterator[Utterance]:
        faults: list[str] = []
        with progress_bar("Checking", None) as bar:
            for utterance in utterances:
                try:
                    if utterance.audio is not None:
                        samples, rate = check_audio(utterance)
                        summary.seconds += samples / rate / utterance.speed
                        summary.rates[rate] += 1
                        summary.first_at_rate.setdefault(rate, describe_audio(utterance))
                except HighbeamError as error:
                    faults.append(str(error))
                    if len(faults) == _MOST_FAULTS:
                        faults.append("The check stopped here.")
                        break
                summary.utterances += 1
                bar.update()
                yield utterance
        if faults:
            raise HighbeamError("\n  ".join([f"{origin} has unusable audio:", *faults]))
        if not summary.utterances:
            raise HighbeamError(f"{origin} holds no utterances.")

    write_corpus(path, checked())
    return summary


@dataclass
class CommandRunner:
    """Runs a corpus's shell commands, each once, and keeps what they print. Our corpora thus hold no commands."""

    folder: Path
    working_directory: StrPath

    def __call__(self, command: str) -> str:
        path = self.folder / f"{hashlib.sha256(command.encode()).hexdigest()[:32]}.wav"
        if path.exists():
            return str(path)
        with atomic_path(path) as draft, draft.open("wb") as output:
            call = ["bash", "-o", "pipefail", "-c", command]
            result = subprocess.run(
                call, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, cwd=self.working_directory
            )
            if result.returncode:
                message = result.stderr.decode(errors="replace").strip()[-500:]
                raise HighbeamError(f"`{command}` failed with status {result.returncode}: {message}")
        return str(path)
