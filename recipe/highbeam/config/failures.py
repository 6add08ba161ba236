"""Turning an exception in a config's code into one line that names the place."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from highbeam.errors import HighbeamError


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Report what goes wrong in the block at the line of `file` that was running, or at the file as a whole."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(file)
        ]
        if isinstance(error, SyntaxError) and error.filename == str(file):
            lines, cause = [error.lineno or 1], f"SyntaxError: {error.msg}"
        elif isinstance(error, HighbeamError):
            cause = str(error)
        elif lines:
            cause = traceback.format_exception_only(error)[-1].strip()
        else:
            raise
        if cause.startswith(str(file)):
            raise
        raise HighbeamError(f"{file}:{lines[-1]}: {cause}" if lines else f"{file}: {cause}") from error
