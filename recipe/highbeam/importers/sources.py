"""Telling what a source of `highbeam import` is."""

import os
import re
from pathlib import Path

from highbeam.files import StrPath


def split_function(source: StrPath) -> tuple[Path, str] | None:
    """The two parts of `file.py:function`."""
    match = re.fullmatch(r"(.+\.py):(\w+)", os.fspath(source))
    return (Path(match[1]), match[2]) if match else None
