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
    "cmudict-0.7b.train-dev-20-21": "sha256:87bdf008b66f6aacbff4bab82d8212ef1caba4292f787ccce0d75cf5adac5778",
    "cmudict-0.7b.train-dev-1-21": "sha256:a391daa6bd94b786047e678fb2d3000a2a4e24b3e726dae0feddf8cc9f09ed28",
    "cmudict-0.7b.test": "sha256:f216624c0432a201179d22a6ef9fb7ebd25ff65342ac2a0214a0752c6b6d3550",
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
