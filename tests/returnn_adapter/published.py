import os
from pathlib import Path

import pytest


def librispeech_config():
    """The attention model of Zeyer et al., 2018."""
    clone = os.environ.get("HIGHBEAM_RETURNN_EXPERIMENTS")
    if not clone:
        pytest.skip("needs published configs: set HIGHBEAM_RETURNN_EXPERIMENTS to a clone of returnn-experiments")
    return Path(clone, "2018-asr-attention/librispeech/full-setup-attention/returnn.config")
