"""What a config asks for. Only the jobs that some target depends on are run."""

import math
import os
import pprint
import time
from collections.abc import Callable
from typing import Any

from highbeam.errors import HighbeamError
from highbeam.files import write_text
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.delayed_ops import DelayedBase
from highbeam_sis.core.job_path import AbstractPath
from highbeam_sis.core.tools import extract_paths

registered: list["Target"] = []


class Target:
    """Some paths that are wanted, and what to do once they are all there."""

    def __init__(self, wanted: Any, when_done: Callable[[], object] = lambda: None) -> None:
        self.required = extract_paths(wanted)
        self._when_done = when_done
        self.done = False

    def complete(self) -> None:
        if not self.done:  # a survey before the run may have got here first
            self.done = True
            self._when_done()


class Output(Target):
    """A link in output/."""

    def __init__(self, name: str, path: AbstractPath) -> None:
        if not isinstance(path, AbstractPath):
            raise HighbeamError(f"The output {name!r} must be a tk.Path or tk.Variable, not {type(path).__name__}.")
        super().__init__(path)
        self.name, self.path = name, path

    def links(self) -> list[str]:
        prefixes = self.path.creator._sis_alias_prefixes if self.path.creator else [""]
        return [os.path.join(gs.OUTPUT_DIR, prefix, self.name) for prefix in sorted(prefixes)]


class Report(Target):
    """A file in output/ that is written from time to time while its jobs run, and once more when they are done."""

    def __init__(self, name: str, values: Any, template: str | None, required: Any, update_frequency: float) -> None:
        super().__init__(values if required is None else required)
        self.file = os.path.join(gs.OUTPUT_DIR, gs.ALIAS_AND_OUTPUT_SUBDIR + name)
        self._values, self._template, self._update_frequency = values, template, update_frequency
        self._written_at = -math.inf

    def refresh(self, force: bool = False) -> None:
        """Write what is known so far, if it is time."""
        if self.done or (time.monotonic() - self._written_at < self._update_frequency and not force):
            return
        try:
            text = self._text()
        except Exception as error:
            # Missing values break formatting in many ways. The file must not go on showing an earlier experiment.
            text = f"Not complete yet: {error}\n"
        write_text(self.file, text)
        self._written_at = time.monotonic()

    def complete(self) -> None:
        write_text(self.file, self._text())
        self.done = True

    def _text(self) -> str:
        if self._template is not None:
            return self._template.format(**self._values)
        if isinstance(self._values, DelayedBase):  # these are callable too
            return f"{self._values}\n"
        return str(self._values()) if callable(self._values) else pprint.pformat(self._values, width=140) + "\n"
