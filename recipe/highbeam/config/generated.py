"""A config as a value: what experiments build and jobs write to a file."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from highbeam.config.rendering import render
from highbeam.config.values import frozen, hashed_form
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, write_text


class ExperimentConfig:
    """The top-level names of a config file.

    `settings` decide the result and so the hash; `unhashed` ones, such as log options, must not affect the result.
    Both are copied, with functions turned into their source, so this pickles to a process without the user's modules.
    """

    def __init__(self, settings: Mapping[str, Any], unhashed: Mapping[str, Any] | None = None) -> None:
        self.settings = _frozen_settings(settings)
        self.unhashed = _frozen_settings(unhashed or {})
        if both := sorted(self.settings.keys() & self.unhashed.keys()):
            raise HighbeamError(f"The setting {both[0]!r} is given as both hashed and unhashed.")

    def updated(
        self, settings: Mapping[str, Any] | None = None, unhashed: Mapping[str, Any] | None = None
    ) -> ExperimentConfig:
        """A copy in which these settings are added or replaced."""
        settings, unhashed = settings or {}, unhashed or {}
        rest = self.without(*settings, *unhashed)
        kept_in_order = {name: value for name, value in self.settings.items() if name not in unhashed}
        return ExperimentConfig({**kept_in_order, **settings}, {**rest.unhashed, **unhashed})

    def without(self, *names: str) -> ExperimentConfig:
        """A copy that lacks these settings."""
        parts = (self.settings, self.unhashed)
        return ExperimentConfig(*({name: part[name] for name in part if name not in names} for part in parts))

    def render(self) -> str:
        """The text of the file. Sisyphus variables are read now, so the jobs that set them must have run."""
        return render(_frozen_settings(self.settings), _frozen_settings(self.unhashed))

    def write(self, path: StrPath) -> None:
        write_text(path, self.render())

    def __sis_state__(self) -> tuple[Any, _Unhashed]:
        """What Sisyphus hashes, and searches for the paths that a job must wait for."""
        # Freezing again covers functions that were put into the dicts afterwards.
        return hashed_form(_frozen_settings(self.settings)), _Unhashed(self.unhashed)


@dataclass(frozen=True)
class _Unhashed:
    settings: dict[str, Any]

    def _sis_hash(self) -> bytes:
        return b"unhashed"


def _frozen_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    for name in settings:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name == "config":
            raise HighbeamError(f"{name!r} cannot name a setting: it must be a Python name other than 'config'.")
    return {name: frozen(value, name) for name, value in settings.items()}
