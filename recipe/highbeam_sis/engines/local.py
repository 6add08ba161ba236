"""Runs tasks as processes on this machine. They outlive the manager, and the next one finds them by a lock."""

import json
import os
import signal

from highbeam.errors import HighbeamError
from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.engines.base import Ended, EngineBase, Live, news, worker_call
from highbeam_sis.engines.launcher import Launcher, Process
from highbeam_sis.locks import is_locked, locked
from highbeam_sis.runs import RQMT_VARIABLE, Run, Submission, record_submission


class LocalEngine(EngineBase):
    """Starts as many tasks as fit into `cpus`, `gpus` and any further limits, such as `mem=64`."""

    def __init__(self, cpus: int = 1, gpus: int = 0, available_gpus: str = "", **limits: float) -> None:
        self.default_rqmt = {}
        self.limits = {"cpu": cpus, "gpu": gpus, **limits}
        self._gpus = available_gpus.split(",") if available_gpus else list(map(str, range(int(self.limits["gpu"]))))
        if len(self._gpus) < self.limits["gpu"]:
            raise HighbeamError(f"LocalEngine has gpus={self.limits['gpu']}, but available_gpus={available_gpus!r}.")
        self._claims: dict[Run, Submission] = {}
        self._children: dict[Run, Process] = {}
        self._launcher = Launcher()

    def begin_cycle(self) -> None:
        self._claims = {run: claim for run, claim in self._claims.items() if self._is_running(run)}

    def find(self, task: Task, run: Run, last: Submission | None, fresh: bool) -> Live | Ended | None:
        if self._is_running(run):
            self._claims.setdefault(run, last or {})
            return Live("running")
        child = self._children.get(run)
        if child is None or child.status is None or last is None or last.get("manager_pid") != os.getpid():
            return None  # also if another manager has run it again since
        return Ended.with_status(child.status)

    def _is_running(self, run: Run) -> bool:
        child = self._children.get(run)
        if child is not None and child.status is None:
            return True
        if child is not None and run.file("finished").exists():
            return False  # a process that it left in the background may hold the lock for ever
        return is_locked(run.file("engine/output"))

    def has_room(self, rqmt: Rqmt) -> bool:
        share = self._share(rqmt)
        return all(
            sum(claim.get(key, 0) for claim in self._claims.values()) + share[key] <= limit or not share[key]
            for key, limit in self.limits.items()
        )

    def _share(self, rqmt: Rqmt) -> Rqmt:
        """A task that asks for more than there is gets the whole machine."""
        return {key: min(rqmt.get(key, 0), limit) for key, limit in self.limits.items()}

    def submit(self, task: Task, runs: list[Run], rqmt: Rqmt, notes: Submission, guard: int) -> list[Run]:
        if rqmt["gpu"] > self.limits["gpu"]:
            raise HighbeamError(f"It asks for {rqmt['gpu']} GPU(s), and the local engine has {self.limits['gpu']}.")
        if rqmt.get("multi_node_slots", 1) > 1:
            raise HighbeamError("It asks for several nodes, which needs Slurm.")
        started = []
        for run in runs:
            if not self.has_room(rqmt):
                break
            self._start(task, run, rqmt | self._share(rqmt), notes)
            started.append(run)
        return started

    def _start(self, task: Task, run: Run, rqmt: Rqmt, notes: Submission) -> None:
        taken = {gpu for claim in self._claims.values() for gpu in claim.get("gpu_devices", ())}
        gpus = [gpu for gpu in self._gpus if gpu not in taken][: int(rqmt["gpu"])]
        where = {"engine_name": "local", "engine_info": os.uname().nodename, "manager_pid": os.getpid()}
        claim = {**rqmt, **notes, **where, "gpu_devices": gpus}
        record_submission([run], claim)
        variables = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), RQMT_VARIABLE: json.dumps(rqmt, default=str)}
        call = worker_call(task, run, with_number=True)
        # The child inherits the lock, so that no moment passes in which it runs and cannot be found.
        with locked(run.file("engine/output")) as output:
            self._children[run] = self._launcher.start(call, variables, output, news.set)
        self._claims[run] = claim

    def stop(self) -> list[Run]:
        running = {run: child for run, child in self._children.items() if child.status is None}
        try:
            for child in running.values():
                child.signal(signal.SIGTERM)
            for child in running.values():
                child.wait()
        except KeyboardInterrupt:
            for child in running.values():
                child.signal(signal.SIGKILL)
        return list(running)
