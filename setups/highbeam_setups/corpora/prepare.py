"""From corpus files to everything that training, search and scoring need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from highbeam.data.settings import AudioFeatures, Units
from highbeam_jobs.features import AudioFrontEndJob, ExtractFeaturesJob
from highbeam_jobs.hdf import WriteHdfJob
from highbeam_jobs.vocabulary import BuildVocabularyJob, VocabularyJob
from highbeam_sis.api import tk


@dataclass(frozen=True)
class Part:
    """One corpus of an experiment."""

    name: str
    corpus: tk.Path  # the references, for scoring
    labels: tk.Path  # HDF with `classes`, and with `data` if that is text
    features: tuple[tk.Path, ...] = ()  # HDF with audio features as `data`, shared by all vocabularies

    @property
    def dataset(self) -> dict[str, Any]:
        """The value for `train`, `dev` or `search_data` in a config, ours or RETURNN's."""
        labels = {"class": "HDFDataset", "files": [self.labels]}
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
    front_end: tk.Path | None  # for `load_front_end`; None if there is no input, as for a language model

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
        return Part(name, corpus, WriteHdfJob(corpus, targets.out_vocabulary, source_vocabulary).out_hdf)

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
    target: Units | VocabularyJob = Units("characters"),  # noqa: B008
    features: AudioFeatures = AudioFeatures(),  # noqa: B008
    normalization: str | None = "global",
    shards: int = 2,
) -> Data:
    """Speech to text. `shards` array tasks extract the training features."""
    targets = _vocabulary(target, train, ("text",))
    front_end = AudioFrontEndJob(train, features, normalization).out_front_end

    def part(name: str, corpus: tk.Path) -> Part:
        extraction = ExtractFeaturesJob(corpus, front_end, shards if name == "train" else 1)
        return Part(name, corpus, WriteHdfJob(corpus, targets.out_vocabulary).out_hdf, tuple(extraction.out_hdf_files))

    extern_data = {"data": {"dim": features.dim}, "classes": _sparse(targets)}
    return Data(*_parts(part, train, dev, tests), extern_data, targets.out_vocabulary, None, front_end)


def _vocabulary(units: Units | VocabularyJob, corpus: tk.Path, sides: tuple[str, ...]) -> VocabularyJob:
    return units if isinstance(units, VocabularyJob) else BuildVocabularyJob(corpus, units, sides)


def _sparse(vocabulary: VocabularyJob) -> dict[str, Any]:
    return {"dim": vocabulary.out_size, "sparse": True}


def _parts(
    part: Callable[[str, tk.Path], Part], train: tk.Path, dev: tk.Path, tests: Mapping[str, tk.Path]
) -> tuple[Part, Part, tuple[Part, ...]]:
    return part("train", train), part("dev", dev), tuple(part(name, corpus) for name, corpus in tests.items())
