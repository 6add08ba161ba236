"""What importing Sisyphus does: read settings.py, and make the experiment's config/ and recipe/ importable."""

import ast
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from highbeam.errors import HighbeamError
from highbeam_sis.core import global_settings as gs


def start_up() -> None:
    sys.meta_path.append(_RecipeFinder())
    for file in os.environ.get("SIS_GLOBAL_SETTINGS_FILE", "settings.py").split(":"):
        if os.path.isfile(file):
            with open(file, "rb") as source:
                exec(compile(source.read(), os.path.abspath(file), "exec"), vars(gs))
        elif file not in ("", "settings.py"):
            raise HighbeamError(f"SIS_GLOBAL_SETTINGS_FILE names {file}, which does not exist.")
    for name, text in os.environ.items():
        if name.startswith("SIS_"):
            setattr(gs, name.removeprefix("SIS_"), _literal_or_text(text))
    if isinstance(gs.IMPORT_PATHS, str):
        gs.IMPORT_PATHS = gs.IMPORT_PATHS.split(":")
    if gs.JOB_USE_TAGS_IN_PATH:
        raise HighbeamError("JOB_USE_TAGS_IN_PATH needs upstream Sisyphus: this manager would not find those jobs.")


def _literal_or_text(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


class _RecipeFinder:
    """Searches IMPORT_PATHS: `config` exposes that package, `recipe/` everything inside that folder."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        for entry in gs.IMPORT_PATHS:
            folder, package = os.path.split(entry)
            if package in ("", name) and (spec := PathFinder.find_spec(name, [os.path.join(gs.BASE_DIR, folder)])):
                return spec
        return None
