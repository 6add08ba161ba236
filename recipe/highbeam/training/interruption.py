"""Stopping in good order when a scheduler says that time is nearly up."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Slurm sends the first on request (`--signal=USR1@120`), and the second at the limit itself or on pre-emption.
_SIGNALS = (signal.SIGUSR1, signal.SIGTERM)


class Interrupted(SystemExit):
    """Training has saved its state and goes on when started again. Sisyphus takes an exit for an interruption."""

    def __init__(self) -> None:
        super().__init__(os.EX_TEMPFAIL)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that is set when a signal asks to stop. Only the main thread can receive signals."""
    requested = threading.Event()
    handled = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in handled}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
