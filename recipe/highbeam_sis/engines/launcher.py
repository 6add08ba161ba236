"""Starts local workers by forking a process that has the manager's own modules loaded, and nothing of the user's.

Importing those modules takes several times as long as a small task. Each worker still reads settings.py and imports its
recipes anew, exactly as one that is started from scratch.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TextIO

from highbeam_sis import cli
from highbeam_sis.core import global_settings as gs


class Launcher:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, call: list[str], variables: dict[str, str], output: int, on_end: Callable[[], None]) -> "Process":
        """Run a command in a session of its own. It outlives this process, and keeps the descriptor `output` open."""
        if self._process is None or self._process.poll() is not None:
            self._start_launcher()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), output])
        with ours:
            ours.sendall(json.dumps([call, dict(os.environ) | variables]).encode() + b"\n")
            return Process(ours.makefile(), on_end)

    def _start_launcher(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                cwd=gs.BASE_DIR,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )


class Process:
    def __init__(self, replies: TextIO, on_end: Callable[[], None]) -> None:
        self.status: int | None = None
        self._replies = replies
        self._pid = int(replies.readline())
        self._watcher = threading.Thread(target=self._await_end, args=[on_end], daemon=True)
        self._watcher.start()

    def _await_end(self, on_end: Callable[[], None]) -> None:
        with self._replies:
            self.status = int(self._replies.readline() or -signal.SIGKILL)
        on_end()

    def wait(self) -> None:
        self._watcher.join()

    def signal(self, number: int) -> None:
        if self.status is None:
            _signal_group(self._pid, number)


def _signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, number)


def _fork_for_each_request() -> list[int]:
    """Returns in each child, with its descriptors. The launcher itself exits when the manager has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as manager:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        while descriptors := socket.recv_fds(manager, 1, 2)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def _fork_and_watch(connection: socket.socket, output: int) -> None:
    """Returns in the child. The parent stays to report its process id and its exit status."""
    if (pid := os.fork()) == 0:
        os.setsid()
        _reply(connection, os.getpid())
        return
    for descriptor in (1, 2, output):
        os.close(descriptor)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status != 0:
        _signal_group(pid, signal.SIGKILL)  # what it left behind must not write beside the next attempt
    _reply(connection, status)
    os._exit(0)


def _reply(connection: socket.socket, number: int) -> None:
    with contextlib.suppress(ConnectionError):  # the task goes on without the manager
        connection.sendall(b"%d\n" % number)


def _serve() -> None:
    importlib.import_module("highbeam_sis.commands.worker")
    gc.freeze()
    requests, output = _fork_for_each_request()
    # The manager's own standard error may be a pipe, whose reader would wait for as long as it is open here.
    os.dup2(output, 1)
    os.dup2(output, 2)
    with socket.socket(fileno=requests) as connection, connection.makefile() as lines:
        call, environment = json.loads(lines.readline())
        _fork_and_watch(connection, output)
    os.environ.clear()
    os.environ.update(environment)
    plain_command = gs.SIS_COMMAND  # the default, as this process has not read settings.py
    if call[: len(plain_command)] == plain_command:
        cli.run_builtin(call[len(plain_command) :])
    try:
        os.execvp(call[0], call)
    except OSError as error:
        sys.exit(f"Cannot run {call[0]}: {error.strerror}")


if __name__ == "__main__":
    _serve()
