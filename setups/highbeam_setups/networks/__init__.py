"""Builders of network dicts. Each is a frozen value, so a sweep is a loop over `dataclasses.replace`."""

from highbeam_setups.networks.attention_lstm import AttentionLstm
from highbeam_setups.networks.blstm import Blstm
from highbeam_setups.networks.conformer import Conformer
from highbeam_setups.networks.frame_synchronous import Ctc, Transducer
from highbeam_setups.networks.parts import Builder, SpecAugmented
from highbeam_setups.networks.transformer import Transformer, TransformerLm

__all__ = [
    "AttentionLstm",
    "Blstm",
    "Builder",
    "Conformer",
    "Ctc",
    "SpecAugmented",
    "Transducer",
    "Transformer",
    "TransformerLm",
]
