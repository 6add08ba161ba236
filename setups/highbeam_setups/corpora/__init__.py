"""Corpora made ready for training: each function returns a `Data`."""

from highbeam.data.settings import AudioFeatures, Units
from highbeam_setups.corpora.g2p import cmudict
from highbeam_setups.corpora.prepare import Data, Part, prepare_speech, prepare_text

__all__ = ["AudioFeatures", "Data", "Part", "Units", "cmudict", "prepare_speech", "prepare_text"]
