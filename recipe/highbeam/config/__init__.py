"""Config files: loading them, and generating them from plain values. Nothing here imports TensorFlow on import."""

from highbeam.config.generated import ExperimentConfig
from highbeam.config.loaded import Config
from highbeam.config.loading import load_config

__all__ = ["Config", "ExperimentConfig", "load_config"]
