"""From corpus files to everything that training, search and scoring need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from highbeam.data.settings import AudioFeatures, Units
from highbeam.files import StrPath
from highbeam_jobs.corpus import HdfCorpusJob, PerturbSpeedJob
from highbeam_jobs.features import AudioFrontEndJob, ExtractFeaturesJob
from highbeam_jobs.hdf import WriteHdfJob
from highbeam_jobs.inputs import by_content
from highbeam_jobs.vocabulary import BuildVocabularyJob, HdfVocabularyJob, VocabularyJob
from highbeam_sis.api import tk

CHARACTERS = Units("characters")
WORDS = Units("words")
LOG_MEL = AudioFeatures()


@dataclass(frozen=True)
class Part:
    """One corpus of an experiment."""

    name: str
    corpus: tk.Path  # the references, for scoring
    files: tuple[tk.Path, ...]  # HDF with `classes`, and with `data` unless that is in `features`
    features: tuple[tk.Path, ...] = ()  # HDF with audio features as `data`, shared by all vocabularies

    @property
    def dataset(self) -> dict[str, Any]:
        """The value for `train`, `dev` or `search_data` in a config, ours or RETURNN's."""
        labels = {"class": "HDFDataset", "files": list(self.files)}
        if not self.features:
            return labels
        return {
            "class": "MetaDataset",
            "datasets": {"features": {"class": "HDFDataset", "files": list(self.features)}, "labels": labels},
            "data_map": {"data": ("features", "data"), "classes": ("labels", "classes")},
            "seq_order_control_dataset": "features",
        }


@dataclass(frozen=True)
class Data:
    train: Part
    dev: Part
    tests: tuple[Part, ...]
    extern_data: dict[str, dict[str, Any]]  # label counts are Sisyphus variables
    target_vocabulary: tk.Path
    source_vocabulary: tk.Path | None
    front_end: tk.Path | None  # for `load_front_end`; None for a language model and for given HDF files

    @property
    def test(self) -> Part:
        """The first test corpus."""
        return self.tests[0]


def prepare_text(
    train: tk.Path,
    dev: tk.Path,
    tests: Mapping[str, tk.Path],
    *,
    source: Units | VocabularyJob | None,
    target: Units | VocabularyJob,
    joint: bool = False,
) -> Data:
    """Text to text, or with `source=None` text alone. `joint` learns each vocabulary from both sides.

    Units are learned from the training corpus. A job in their place, such as another experiment's, is used as it is.
    """
    both = ("source", "text")
    targets = _vocabulary(target, train, both if joint else ("text",))
    sources = None if source is None else _vocabulary(source, train, both if joint else ("source",))
    source_vocabulary = None if sources is None else sources.out_vocabulary

    def part(name: str, corpus: tk.Path) -> Part:
        return Part(name, corpus, (WriteHdfJob(corpus, targets.out_vocabulary, source_vocabulary).out_hdf,))

    extern_data = (
        {"classes": _sparse(targets)} if sources is None else {"data": _sparse(sources), "classes": _sparse(targets)}
    )
    parts = _parts(part, train, dev, tests)
    return Data(*parts, extern_data, targets.out_vocabulary, source_vocabulary, front_end=source_vocabulary)


def prepare_speech(
    train: tk.Path,
    dev: tk.Path,
    tests: Mapping[str, tk.Path],
    *,
    target: Units | VocabularyJob = CHARACTERS,
    features: AudioFeatures = LOG_MEL,
    normalization: str | None = "global",
    speeds: Sequence[float] = (1.0,),
    shards: int = 2,
) -> Data:
    """Speech to text. Training hears each utterance at each of `speeds`; `shards` array tasks extract its features."""
    targets = _vocabulary(target, train, ("text",))
    front_end = AudioFrontEndJob(train, features, normalization).out_front_end

    def part(name: str, corpus: tk.Path) -> Part:
        extraction = ExtractFeaturesJob(corpus, front_end, shards if name == "train" else 1)
        return Part(
            name, corpus, (WriteHdfJob(corpus, targets.out_vocabulary).out_hdf,), tuple(extraction.out_hdf_files)
        )

    if tuple(speeds) != (1.0,):
        train = PerturbSpeedJob(train, speeds).out_corpus
    extern_data = {"data": {"dim": features.dim}, "classes": _sparse(targets)}
    return Data(*_parts(part, train, dev, tests), extern_data, targets.out_vocabulary, None, front_end)


def prepare_hdf(
    train: Sequence[StrPath],
    dev: Sequence[StrPath],
    tests: Mapping[str, Sequence[StrPath]],
    *,
    data: Mapping[str, Any],
    end_label: int | None = 0,
) -> Data:
    """RETURNN's HDF files with `data` and `classes`, used as they are. `data` is that key's entry in `extern_data`."""
    targets = HdfVocabularyJob(train[0], end_label=end_label)

    def part(name: str, files: Sequence[StrPath]) -> Part:
        inputs = tuple(map(by_content, files))
        return Part(name, HdfCorpusJob(inputs, targets.out_vocabulary).out_corpus, inputs)

    extern_data = {"data": dict(data), "classes": _sparse(targets)}
    return Data(*_parts(part, train, dev, tests), extern_data, targets.out_vocabulary, None, None)


def _vocabulary(units: Units | VocabularyJob, corpus: tk.Path, sides: tuple[str, ...]) -> VocabularyJob:
    return units if isinstance(units, VocabularyJob) else BuildVocabularyJob(corpus, units, sides)


def _sparse(vocabulary: VocabularyJob) -> dict[str, Any]:
    return {"dim": vocabulary.out_size, "sparse": True}


def _parts(
    part: Callable[[str, Any], Part], train: Any, dev: Any, tests: Mapping[str, Any]
) -> tuple[Part, Part, tuple[Part, ...]]:
    return part("train", train), part("dev", dev), tuple(part(name, corpus) for name, corpus in tests.items())
