"""Sequence-to-sequence models from RETURNN-style network dicts, trained and searched as compiled programs."""

import os

from highbeam.dims import Dim, FeatureDim, SpatialDim, batch_dim

# TensorFlow reads this when it is first imported. Its start-up notices would bury our one-line errors.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

__all__ = ["Dim", "FeatureDim", "SpatialDim", "batch_dim"]
