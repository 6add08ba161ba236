"""The recipe API. This package is what `import sisyphus` gives, so its modules carry upstream's names."""

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import toolkit as tk
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import Path
from highbeam_sis.core.startup import start_up
from highbeam_sis.core.task import Task
from highbeam_sis.core.toolkit import setup_path

__all__ = ["Job", "Path", "Task", "gs", "setup_path", "tk"]

start_up()
