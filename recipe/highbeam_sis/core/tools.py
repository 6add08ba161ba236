"""Helpers that recipes import."""

import enum
import subprocess
import sys
from collections.abc import Collection, Mapping
from typing import Any

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.delayed_ops import try_get
from highbeam_sis.core.hash import SCALARS, get_object_state
from highbeam_sis.core.job_path import AbstractPath

__all__ = ["extract_paths", "sh", "sis_hash", "try_get"]


def sis_hash(obj: Any) -> str:
    return gs.SIS_HASH(obj)


def extract_paths(args: Any) -> set[AbstractPath]:
    """Every Path and Variable inside a value."""
    paths = set()
    seen = {}  # holds the objects too, so that no id is reused
    pending = [args]
    while pending:
        value = pending.pop()
        if value is None or type(value) in SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, AbstractPath):
            paths.add(value)
        elif isinstance(value, (list, tuple, set, frozenset)):
            pending += value
        elif isinstance(value, dict):
            pending += [item for key, item in value.items() if not (isinstance(key, str) and key.startswith("_sis_"))]
        elif not isinstance(value, (enum.Enum, bytes, *SCALARS)):
            pending.append(get_object_state(value))
    return paths


def sh(
    command: str,
    capture_output: bool = False,
    pipefail: bool = True,
    executable: str | None = None,
    except_return_codes: Collection[int] = (0,),
    sis_quiet: bool = False,
    sis_replace: Mapping[str, Any] | None = None,
    include_stderr: bool = False,
    **fields: Any,
) -> str | None:
    """Fill each `{name}` in a shell command and run it. The values are not quoted, as recipes expect."""
    command = command.format_map({**(sis_replace or {}), **fields})
    if not sis_quiet:
        print(f"$ {command}")
    sys.stdout.flush()
    strict = ["-euo", "pipefail"] if pipefail and not executable else []
    result = subprocess.run(
        [executable or "/bin/bash", *strict, "-c", command],
        stdout=subprocess.PIPE if capture_output else None,
        stderr=subprocess.STDOUT if include_stderr else None,
    )
    if result.returncode not in except_return_codes:
        result.check_returncode()
    return result.stdout.decode() if capture_output else None
