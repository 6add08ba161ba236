"""Jobs that bring users' data into our corpus format, and make new corpora from existing ones."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from highbeam.data import transform
from highbeam.data.corpus import PARTS, Utterance, stream_corpus, write_corpus
from highbeam.data.readers import ReadOptions, corpus_files, detect_format, lexicon, open_corpus
from highbeam.data.readers.folders import audio_sizes
from highbeam.data.readers.text import read_parallel
from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam_jobs.inputs import InputJob, by_content, has_own_hash
from highbeam_sis.api import Task, gs, tk


class _CorpusJob(InputJob):
    """Writes `out_corpus`, or `out_corpora` with the keys `train`, `dev` and `test`."""

    def declare_outputs(self, split: bool = False) -> None:
        if split:
            self.out_corpora = {part: self.output_path(f"{part}.jsonl") for part in PARTS}
        else:
            self.out_corpus = self.output_path("corpus.jsonl")
        self.rqmt = {"cpu": 1, "mem": 2, "time": 4}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def write(self, utterances: Iterable[Utterance], part: str | None = None) -> None:
        count = write_corpus((self.out_corpora[part] if part else self.out_corpus).get_path(), utterances)
        print(f"{part or 'corpus'}: {count} utterances")


class ImportCorpusJob(_CorpusJob):
    """Read a corpus in any format of `highbeam.data.readers`, and check each of its recordings.

    The hash covers the manifests' and transcripts' content and their folder, but not the audio's content.
    `allow_commands` lets shell commands in the corpus run, in `audio_root` or else the experiment's folder.
    """

    def __init__(
        self,
        source: StrPath | tk.Path,
        format: str | None = None,
        audio_root: StrPath | None = None,
        columns: Mapping[str, str] | None = None,
        require_text: bool = True,
        allow_commands: bool = False,
    ) -> None:
        self.source = _hashed_corpus(source, format)
        self.format = format
        self.audio_root = None if audio_root is None else os.path.abspath(audio_root)
        self.columns = dict(columns or {})
        self.require_text = require_text
        self.command_directory = (self.audio_root or gs.BASE_DIR) if allow_commands else None
        self.out_command_audio = self.output_path("audio")
        self.declare_outputs()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        source, format, root = (parsed_args[name] for name in ("source", "format", "audio_root"))
        plain: dict[str, Any] = {
            "source": _hashed_corpus(source, format),
            # Equal manifests in two folders name different recordings.
            "location": None if has_own_hash(source) else os.path.abspath(source),
            "audio_root": None if root is None else os.path.abspath(root),
            "columns": dict(parsed_args["columns"] or {}),
        }
        if not has_own_hash(source) and os.path.isdir(source) and detect_format(source, format) == "recordings":
            plain["audio"] = audio_sizes(Path(source))  # no manifest lists these files
        return super().hash(parsed_args | plain)

    def run(self) -> None:
        from highbeam.data.importing import CommandRunner, import_utterances

        audio, directory = Path(self.out_command_audio.get_path()), self.command_directory
        runner = None if directory is None else CommandRunner(audio, directory)
        source = self.source.get_path()
        utterances = open_corpus(
            source, self.format, ReadOptions(self.audio_root, self.columns, self.require_text, runner)
        )
        print(import_utterances(self.out_corpus.get_path(), utterances, origin=source))


def _hashed_corpus(source: StrPath | tk.Path, format: str | None) -> tk.Path:
    return source if has_own_hash(source) else by_content(source, corpus_files(source, format))


class ImportParallelTextJob(_CorpusJob):
    """Read files that correspond line by line. Further `targets` are alternatives."""

    user_files = ("source", "targets")

    def __init__(self, source: StrPath | tk.Path, targets: Sequence[StrPath | tk.Path]) -> None:
        self.source = by_content(source)
        self.targets = [by_content(target) for target in targets]
        self.declare_outputs()

    def run(self) -> None:
        self.write(read_parallel(self.source.get_path(), [target.get_path() for target in self.targets]))


class HdfCorpusJob(_CorpusJob):
    """The references in RETURNN's HDF files, for scoring."""

    user_files = ("files",)

    def __init__(self, files: Sequence[StrPath | tk.Path], vocabulary: tk.Path, key: str = "classes") -> None:
        self.files = [by_content(file) for file in files]
        self.vocabulary = vocabulary
        self.key = key
        self.declare_outputs()

    def run(self) -> None:
        from highbeam.data.hdf_corpus import hdf_references
        from highbeam.data.vocabulary import load_vocabulary

        files = [file.get_path() for file in self.files]
        self.write(hdf_references(files, self.key, load_vocabulary(self.vocabulary.get_path())))


class _LexiconJob(_CorpusJob):
    """Training has one utterance per pronunciation; dev and test have one per word, with its alternatives."""

    def write_parts(self, parts: Mapping[str, lexicon.Lexicon], limit: int | None) -> None:
        for part, words in parts.items():
            utterances = lexicon.each_pronunciation if part == "train" else lexicon.each_word
            self.write(utterances(lexicon.sample_lexicon(words, limit)), part)


class SplitLexiconJob(_LexiconJob):
    """Split a dictionary in the CMU format by word. `limit` caps the number of words in each part."""

    user_files = ("lexicon",)

    def __init__(
        self,
        lexicon: StrPath | tk.Path,
        dev_share: float = 0.016,
        test_share: float = 0.048,
        remove_stress: bool = True,
        limit: int | None = None,
    ) -> None:
        self.lexicon = by_content(lexicon)
        self.shares = _checked_shares(dev_share, test_share)
        self.remove_stress = remove_stress
        self.limit = limit
        self.declare_outputs(split=True)

    def run(self) -> None:
        words = lexicon.read_lexicon(self.lexicon.get_path(), self.remove_stress)
        self.write_parts(lexicon.split_lexicon(words, *self.shares), self.limit)


class ImportLexiconSplitJob(_LexiconJob):
    """Read a published split of a dictionary in the CMU format. `limit` caps the number of words in each part."""

    user_files = PARTS

    def __init__(
        self,
        train: StrPath | tk.Path,
        dev: StrPath | tk.Path,
        test: StrPath | tk.Path,
        remove_stress: bool = True,
        limit: int | None = None,
    ) -> None:
        self.files = [by_content(file) for file in (train, dev, test)]
        self.remove_stress = remove_stress
        self.limit = limit
        self.declare_outputs(split=True)

    def run(self) -> None:
        parts = [lexicon.read_lexicon(file.get_path(), self.remove_stress) for file in self.files]
        self.write_parts(lexicon.given_split(*parts), self.limit)


class ConnectDigitsJob(_CorpusJob):
    """Join the Free Spoken Digit Dataset into strings. Each training recording is used `passes` times."""

    user_files = ("source",)

    def __init__(self, source: StrPath | tk.Path, passes: int = 8, max_digits: int = 7) -> None:
        self.source = by_content(source)
        self.passes = passes
        self.max_digits = max_digits
        self.out_audio = self.output_path("audio", directory=True)
        self.declare_outputs(split=True)

    def run(self) -> None:
        from highbeam.data.digits import connect_digits, single_digits

        for part, singles in single_digits(Path(self.source.get_path())).items():
            folder = Path(self.out_audio.get_path(), part)
            self.write(connect_digits(singles, folder, self.passes if part == "train" else 1, self.max_digits), part)


class SplitCorpusJob(_CorpusJob):
    """Split by a stable hash of each utterance's `id`, `speaker`, `source` or `text`."""

    def __init__(self, corpus: tk.Path, dev_share: float = 0.1, test_share: float = 0.1, by: str = "id") -> None:
        if by not in ("id", "speaker", "source", "text"):
            raise HighbeamError(f"'by' must be 'id', 'speaker', 'source' or 'text', not {by!r}.")
        self.corpus = corpus
        self.shares = _checked_shares(dev_share, test_share)
        self.by = by
        self.declare_outputs(split=True)

    def run(self) -> None:
        paths = {part: path.get_path() for part, path in self.out_corpora.items()}
        print(transform.split_corpus(self.corpus.get_path(), paths, *self.shares, self.by))


class JoinCorporaJob(_CorpusJob):
    """One corpus after the other. Ids must not repeat; `prefixes`, one per corpus, can keep them apart."""

    def __init__(self, corpora: Sequence[tk.Path], prefixes: Sequence[str] | None = None) -> None:
        self.parts = list(zip(corpora, prefixes or [""] * len(corpora), strict=True))
        self.declare_outputs()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({name: list(value or ()) for name, value in parsed_args.items()})

    def run(self) -> None:
        self.write(
            utterance._replace(id=prefix + utterance.id)
            for corpus, prefix in self.parts
            for utterance in stream_corpus(corpus.get_path())
        )


class SampleCorpusJob(_CorpusJob):
    """At most `size` utterances, chosen by a stable hash of their ids."""

    def __init__(self, corpus: tk.Path, size: int) -> None:
        self.corpus = corpus
        self.size = size
        self.declare_outputs()

    def run(self) -> None:
        self.write(transform.sample_corpus(self.corpus.get_path(), self.size))


class PerturbSpeedJob(_CorpusJob):
    """Each utterance at each speed. No audio is written: the speed applies when features are extracted."""

    def __init__(self, corpus: tk.Path, speeds: Sequence[float] = (0.9, 1.0, 1.1)) -> None:
        if not speeds or len(set(speeds)) < len(speeds) or not all(0.25 <= speed <= 4 for speed in speeds):
            raise HighbeamError(f"'speeds' must be different factors from 0.25 to 4, not {speeds!r}.")
        self.corpus = corpus
        self.speeds = tuple(speeds)
        self.declare_outputs()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(parsed_args | {"speeds": [float(speed) for speed in parsed_args["speeds"]]})

    def run(self) -> None:
        self.write(transform.perturb_speed(self.corpus.get_path(), self.speeds))


def _checked_shares(dev_share: float, test_share: float) -> tuple[float, float]:
    if not (dev_share > 0 and test_share > 0 and dev_share + test_share < 1):
        raise HighbeamError(f"The shares {dev_share} and {test_share} must be positive and add up to less than 1.")
    return dev_share, test_share
