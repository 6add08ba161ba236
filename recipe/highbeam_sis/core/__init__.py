"""The recipe API. This package is what `import sisyphus` gives, so its modules carry upstream's names."""

import importlib
from types import ModuleType

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import toolkit as tk
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import Path
from highbeam_sis.core.task import Task
from highbeam_sis.core.toolkit import setup_path

__all__ = ["Job", "Path", "Task", "gs", "setup_path", "tk"]


def __getattr__(name: str) -> ModuleType:
    """Serves `from sisyphus import localengine`: the engines lie outside this package."""
    if not name.endswith("engine"):
        raise AttributeError(f"module 'sisyphus' has no attribute {name!r}")
    return importlib.import_module(f"sisyphus.{name}")
