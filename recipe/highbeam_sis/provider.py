"""Decides what `import sisyphus` gives: upstream Sisyphus, or the built-in modules under upstream's names."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from highbeam.errors import HighbeamError

_CORE = "highbeam_sis.core"
_CORE_MODULES = ["delayed_ops", "global_settings", "hash", "http_server", "job", "job_path", "task", "toolkit", "tools"]
_BUILTIN_MODULES = {
    "sisyphus": _CORE,
    **{f"sisyphus.{name}": f"{_CORE}.{name}" for name in _CORE_MODULES},
    "sisyphus.engine": "highbeam_sis.engines.base",
    "sisyphus.localengine": "highbeam_sis.engines.local",
    "sisyphus.simple_linux_utility_for_resource_management_engine": "highbeam_sis.engines.slurm",
}


class _BuiltinSisyphus:
    """An import hook that hands out the built-in modules themselves, so that each class exists once."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in _BUILTIN_MODULES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        if not name.startswith("sisyphus."):
            return None
        limit = "runs jobs locally or on Slurm only" if name.endswith("_engine") else "has no such module"
        raise _NotBuiltIn(
            f"Cannot import {name}: the built-in manager {limit}. "
            "Install upstream Sisyphus (github.com/rwth-i6/sisyphus), which runs the same jobs in the same directory."
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(_BUILTIN_MODULES[name])
        if name == "sisyphus":
            importlib.import_module(f"{_CORE}.startup").start_up()


class _NotBuiltIn(HighbeamError, ImportError):
    pass


_HOOK = _BuiltinSisyphus()


def upstream_is_chosen() -> bool:
    """Whether upstream is importable, and HIGHBEAM_SIS=builtin does not rule it out."""
    if _HOOK in sys.meta_path or os.environ.get("HIGHBEAM_SIS") == "builtin":
        return False
    spec = importlib.util.find_spec("sisyphus")
    # The name is shared with an unrelated package on PyPI, and with the folder round a clone of upstream.
    folders = (spec and spec.submodule_search_locations) or []
    return any(os.path.isfile(os.path.join(folder, "job_path.py")) for folder in folders)


def use_builtin() -> None:
    if _HOOK not in sys.meta_path:
        sys.meta_path.insert(0, _HOOK)


def provide_sisyphus() -> None:
    if not upstream_is_chosen():
        use_builtin()
