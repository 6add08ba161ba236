"""The usage file of a running task: a sign of life, and the time and memory that it has used."""

import contextlib
import os
import resource
import sys
import threading
import time
from collections.abc import Iterator

from highbeam.files import write_text
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.task import Rqmt
from highbeam_sis.runs import Run

_MAXRSS_PER_GB = 2**30 if sys.platform == "darwin" else 2**20


@contextlib.contextmanager
def heartbeat(run: Run, rqmt: Rqmt) -> Iterator[None]:
    started, peak, stop = time.monotonic(), 0.0, threading.Event()

    def beat(memory: float) -> None:
        nonlocal peak
        peak = max(peak, memory)
        usage = {
            "pid": os.getpid(),
            "host": os.uname().nodename,
            "used_time": (time.monotonic() - started) / 3600,
            "current": {"rss": memory},
            "max": {"rss": peak},
            "out_of_memory": False,
            "requested_resources": rqmt,
            "ended": stop.is_set(),
        }
        with contextlib.suppress(OSError):  # a hiccup of the file system must not end the task or later beats
            write_text(run.file("usage"), f"{usage!r}\n")

    def keep_beating() -> None:
        while not stop.wait(gs.PLOGGING_INTERVAL):
            beat(_memory_with_children())

    beat(_own_peak_memory())
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        beat(_own_peak_memory())


def _own_peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_PER_GB


def _memory_with_children() -> float:
    import psutil  # short tasks end before they need it

    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 2**30
