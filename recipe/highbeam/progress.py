"""Progress bars for a terminal or a job's log, from whose last line `sis manager` shows progress."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: int | None, unit: str = "seq") -> tqdm:
    """A bar on standard error, to use in a `with` block."""
    interactive = sys.stderr.isatty()
    return tqdm(
        desc=description, total=total, unit=unit, mininterval=0.1 if interactive else 2.0, ascii=not interactive
    )
