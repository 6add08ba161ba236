"""File locks. The kernel drops one when its last holder dies, so a lock is never stale and shows who is alive."""

import fcntl
import pathlib
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def locked(path: pathlib.Path) -> Iterator[int]:
    """Wait for the lock and yield its descriptor. A child process that is given it holds the lock too."""
    with open(path, "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def is_locked(path: pathlib.Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
