"""What jobs and configs import: upstream Sisyphus where it is installed, else the built-in one."""

from typing import TYPE_CHECKING

from highbeam_sis.provider import provide_sisyphus

provide_sisyphus()

if TYPE_CHECKING:
    from highbeam_sis.core import Job, Task, gs, tk
else:
    from sisyphus import Job, Task, gs, tk

__all__ = ["Job", "Task", "gs", "tk"]
