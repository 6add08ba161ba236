"""Parallel text."""

from collections.abc import Mapping, Sequence

from highbeam.data.settings import Units
from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam_jobs.corpus import ImportParallelTextJob, SampleCorpusJob
from highbeam_jobs.inputs import locate
from highbeam_jobs.vocabulary import VocabularyJob
from highbeam_setups.corpora.prepare import Data, prepare_text
from highbeam_sis.api import tk

Files = Sequence[StrPath | tk.Path]  # paths or URLs: the source side, then one or more target sides

_PIECES = Units("sentencepiece", 8000)
_MULTI30K_PIECES = Units("bpe", 10_000)
_MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1"
_MULTI30K_SHA256 = {
    ("test_2016_flickr", "de"): "c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4",
    ("test_2016_flickr", "en"): "5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2",
    ("test_2016_flickr", "fr"): "1463bd5960f9bfe098ec3cd752d3df0c49c84dc646fb518964a29232658cd836",
    ("test_2017_flickr", "de"): "02067e4a9402786a4fcb8c1b6f4307e4a5073ced64800abead5273b54f5f31f6",
    ("test_2017_flickr", "en"): "c9d1dfd7a26add989382e534af235af9f0f658b2a30e7eb0efdaf142496ee54f",
    ("test_2017_flickr", "fr"): "c0583117a47b31e8a6c6a97cfe8de153e462074668f4e994764fcc80b21d33b4",
    ("train", "de"): "cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505",
    ("train", "en"): "08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119",
    ("train", "fr"): "8fa41bb718412bcb7c5dfa58603842810a01543eae86a51279f9886b901266e1",
    ("val", "de"): "97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00",
    ("val", "en"): "46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec",
    ("val", "fr"): "b303e301aa21fe7822a846b2b3fb2d5a1121ec807cd5b1d006fb7b2b5507168a",
}


def parallel_text(
    train: Files,
    dev: Files,
    tests: Mapping[str, Files],
    *,
    units: Units | VocabularyJob = _PIECES,
    joint: bool = True,
    limit: int | None = None,
) -> Data:
    """Translation data from files with one sentence per line. `joint` gives both languages one vocabulary.

    `limit` caps the number of sentences in each corpus, for a quick trial.
    """

    def corpus(files: Files) -> tk.Path:
        if isinstance(files, str) or len(files) < 2:
            raise HighbeamError(f"Parallel text is a source file and at least one target file, not {files!r}.")
        source, *targets = map(locate, files)
        whole = ImportParallelTextJob(source, targets).out_corpus
        return whole if limit is None else SampleCorpusJob(whole, limit).out_corpus

    test_corpora = {name: corpus(files) for name, files in tests.items()}
    return prepare_text(corpus(train), corpus(dev), test_corpora, source=units, target=units, joint=joint)


def multi30k(
    source: str = "en", target: str = "de", *, units: Units = _MULTI30K_PIECES, limit: int | None = None
) -> Data:
    """Multi30k in `en`, `de` or `fr`, lower-cased and tokenised as published, with the tests of 2016 and 2017."""

    def files(part: str) -> list[StrPath | tk.Path]:
        if not all((part, language) in _MULTI30K_SHA256 for language in (source, target)):
            raise HighbeamError(f"Multi30k's languages are 'en', 'de' and 'fr', not {source!r} and {target!r}.")
        return [
            locate(f"{_MULTI30K_URL}/tok/{part}.lc.norm.tok.{language}", f"sha256:{_MULTI30K_SHA256[part, language]}")
            for language in (source, target)
        ]

    tests = {f"test{year}": files(f"test_{year}_flickr") for year in (2016, 2017)}
    return parallel_text(files("train"), files("val"), tests, units=units, limit=limit)
