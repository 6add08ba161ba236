"""Builders of network dicts. Each is a frozen value, so a sweep is a loop over `dataclasses.replace`."""

from highbeam_setups.networks.attention_lstm import AttentionLstm
from highbeam_setups.networks.blstm import Blstm

__all__ = ["AttentionLstm", "Blstm"]
