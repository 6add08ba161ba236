"""Grapheme-to-phoneme data from the CMU pronouncing dictionary."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from highbeam.errors import HighbeamError
from highbeam_jobs.corpus import ImportLexiconSplitJob, SplitLexiconJob
from highbeam_jobs.inputs import DownloadJob
from highbeam_setups.corpora.prepare import CHARACTERS, WORDS, Data, prepare_text
from highbeam_sis.api import tk

_BENCHMARK_URL = "https://raw.githubusercontent.com/microsoft/CNTK/master/Examples/SequenceToSequence/CMUDict/Data"
_BENCHMARK_FILES = {  # train, dev and test
    "cmudict-0.7b.train-dev-20-21": "text-sha256:61faa823e4a4bc64401522eb68db9543d33ee6f10dcacf5be65b1ef5fe08b6f3",
    "cmudict-0.7b.train-dev-1-21": "text-sha256:c8bbfb8d57d8e0c1d2ce6fbc8891325fc4570ac2b9ae068088bc59e804a9c295",
    "cmudict-0.7b.test": "text-sha256:ece787fd3d88c7b130d43e7c2307ac11e6dfb4c052d661c37808ec7ed1df8574",
}


def cmudict(limit: int | None = None) -> Data:
    """The `cmudict` package without stress, split by word: about 6,000 test and 2,000 dev words.

    `limit` caps the number of words in each part, for a quick trial.
    """
    package = importlib.util.find_spec("cmudict")
    if package is None or package.origin is None:
        raise HighbeamError("This experiment reads the `cmudict` package. Install it: pip install 'highbeam[demo]'")
    return _prepare(SplitLexiconJob(Path(package.origin).parent / "data" / "cmudict.dict", limit=limit).out_corpora)


def cmudict_benchmark(limit: int | None = None) -> Data:
    """CNTK's split of CMUdict 0.7b, with 11,994 test words. The 721 dev words that are also in train leave dev."""
    train, dev, test = (
        DownloadJob(f"{_BENCHMARK_URL}/{name}", checksum).out_file for name, checksum in _BENCHMARK_FILES.items()
    )
    return _prepare(ImportLexiconSplitJob(train, dev, test, limit=limit).out_corpora)


def _prepare(corpora: Mapping[str, tk.Path]) -> Data:
    return prepare_text(corpora["train"], corpora["dev"], {"test": corpora["test"]}, source=CHARACTERS, target=WORDS)
