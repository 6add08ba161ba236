"""Corpora made ready for training, search and scoring. See docs/data.md."""

from highbeam.data.settings import AudioFeatures, Units
from highbeam_setups.corpora.g2p import cmudict, cmudict_benchmark
from highbeam_setups.corpora.own import import_corpus, split_corpus
from highbeam_setups.corpora.prepare import Data, Part, prepare_hdf, prepare_speech, prepare_text
from highbeam_setups.corpora.speech import digits, librispeech
from highbeam_setups.corpora.translation import multi30k, parallel_text

__all__ = [
    "AudioFeatures",
    "Data",
    "Part",
    "Units",
    "cmudict",
    "cmudict_benchmark",
    "digits",
    "import_corpus",
    "librispeech",
    "multi30k",
    "parallel_text",
    "prepare_hdf",
    "prepare_speech",
    "prepare_text",
    "split_corpus",
]
