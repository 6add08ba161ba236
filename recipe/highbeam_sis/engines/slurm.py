"""Runs each task as a Slurm job array, under the job name that upstream Sisyphus would give it."""

import enum
import json
import math
import os
import re
import shlex
import time
from collections.abc import Callable

from highbeam.errors import HighbeamError
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.engines.base import Ended, EngineBase, Live, NoAnswer, worker_call
from highbeam_sis.engines.slurm_queue import Entry, Queue, longest_hours, read_queue, run_slurm
from highbeam_sis.runs import RQMT_VARIABLE, Run, Submission, last_lines, record_submission

_QUOTA_IS_FULL = re.compile(r"(Max|Grp)SubmitJob")
_TRY_AGAIN = re.compile(r"timed out|temporarily|Unable to contact|Zero Bytes|try again|standby", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"Exceeded job memory limit|Detected \d+ oom.kill")
_SSH_FAILED = 255
# Slurm may warn up to a minute early. In all that stays below the 0.1 h at which update_engine_rqmt sees a timeout.
_LONGEST_WARNING_SECONDS = 240


class SimpleLinuxUtilityForResourceManagementEngine(EngineBase):
    class MemoryAllocationType(enum.Enum):
        PER_CPU = "per_cpu"
        PER_NODE = "per_node"

    def __init__(
        self,
        default_rqmt: Rqmt,
        gateway: str | None = None,
        has_memory_resource: bool = True,
        auto_clean_eqw: bool = True,  # this and the next have no effect upstream either
        ignore_jobs: object = None,
        memory_allocation_type: MemoryAllocationType = MemoryAllocationType.PER_NODE,
        job_name_mapping: Callable[[str], str] | None = None,
    ) -> None:
        self.default_rqmt = default_rqmt
        self._gateway = gateway
        per_cpu = memory_allocation_type is self.MemoryAllocationType.PER_CPU
        self._memory_option = has_memory_resource and ("--mem-per-cpu" if per_cpu else "--mem")
        self._job_name_mapping = job_name_mapping or str
        self._queue: Queue = {}
        self._trouble = ""
        self._asked_this_cycle = False
        self._next_query = self._next_submission = -math.inf

    def begin_cycle(self) -> None:
        self._asked_this_cycle = False

    def find(self, task: Task, run: Run, last: Submission | None, fresh: bool) -> Live | Ended | None:
        self._update_queue(fresh)
        entry = self._entry(task, run)
        sighting = entry.sighting() if entry else None
        if isinstance(sighting, Live):
            return sighting
        if last is None or last.get("engine_name") != "slurm":
            return None
        # Without cgroups, or once the queue has forgotten the job, only its output says so.
        if any(map(_OUT_OF_MEMORY.search, last_lines(run.file("engine/output"), 10))):
            return Ended("it ran out of memory", out_of_memory=True)
        return sighting or Ended("it has left Slurm's queue", files_may_be_late=True)

    def _update_queue(self, fresh: bool) -> None:
        is_due = time.monotonic() >= self._next_query or (fresh and not self._trouble)
        if is_due and not self._asked_this_cycle:
            self._asked_this_cycle = True
            try:
                self._queue, self._trouble = read_queue(self._gateway), ""
            except NoAnswer as error:
                self._trouble = str(error)
            self._next_query = time.monotonic() + gs.WAIT_PERIOD_BETWEEN_CHECKS
        if self._trouble:
            raise NoAnswer(self._trouble)

    def _entry(self, task: Task, run: Run) -> Entry | None:
        # Two experiments may hold jobs of one name, so the working directory counts too. Upstream's is BASE_DIR.
        name = self._job_name(task)
        found = (self._queue.get((folder, name, run.number)) for folder in (_folder(run), gs.BASE_DIR))
        return max(filter(None, found), default=None)

    def _job_name(self, task: Task) -> str:
        return self._job_name_mapping(f"{task._job.job_id()}.{task.name()}").replace("/", ".")

    def has_room(self, rqmt: Rqmt) -> bool:
        return time.monotonic() >= self._next_submission

    def submit(self, task: Task, runs: list[Run], rqmt: Rqmt, notes: Submission, guard: int) -> list[Run]:
        rqmt = self._within_partition(rqmt, notes["asked"], self._entry(task, runs[0]))
        # Whatever comes of it, the next step is to wait, unless Slurm answers clearly.
        self._next_submission = time.monotonic() + gs.WAIT_PERIOD_BETWEEN_CHECKS
        while runs:
            # sbatch holds the guard too: if this manager dies, the next does not look before the job is queued.
            answer = run_slurm(self._sbatch(task, runs, rqmt), self._gateway, pass_fds=[guard])
            if _QUOTA_IS_FULL.search(answer.stderr):
                runs = runs[: len(runs) // 2]  # each task of an array counts
                continue
            if answer.returncode == _SSH_FAILED or (answer.returncode and _TRY_AGAIN.search(answer.stderr)):
                raise NoAnswer(f"sbatch failed: {answer.stderr.strip()}")
            self._next_submission = -math.inf
            queued = re.search(r"^\d+", answer.stdout, re.MULTILINE)
            if answer.returncode or not queued:
                raise HighbeamError(f"Slurm refused it ({shlex.join(self._resources(rqmt))}): {answer.stderr.strip()}")
            where = {"engine_name": "slurm", "engine_info": [([run.number for run in runs], queued[0])]}
            record_submission(runs, {**rqmt, **notes, **where})
            for run in runs:
                self._queue[_folder(run), self._job_name(task), run.number] = Entry(int(queued[0]), "PENDING")
            return runs
        raise NoAnswer("Slurm's submit quota is full")

    def _within_partition(self, rqmt: Rqmt, asked: Rqmt, previous: Entry | None) -> Rqmt:
        """Doubling the time must not lead to a request that can never start."""
        partition = rqmt.get("partition") or (previous and previous.partition)
        limit = longest_hours(partition, self._gateway) if partition and rqmt["time"] > asked["time"] else None
        return {**rqmt, "time": min(rqmt["time"], limit)} if limit else rqmt

    def _sbatch(self, task: Task, runs: list[Run], rqmt: Rqmt) -> list[str]:
        several_nodes = rqmt.get("multi_node_slots", 1) > 1
        options = [
            "--parsable",
            f"--job-name={self._job_name(task)}",
            f"--array={','.join(str(run.number) for run in runs)}",
            f"--chdir={_folder(runs[0])}",
            f"--output=output.{task.name()}.%a",
            "--open-mode=truncate",
            "--export=ALL",
            "--no-requeue",  # only the manager knows whether a task may run again
        ]
        if task.resumeable():
            seconds = min(_minutes(rqmt) * 10, _LONGEST_WARNING_SECONDS)
            options.append(f"--signal={'' if several_nodes else 'B:'}USR1@{seconds}")
        call = shlex.join(worker_call(task, runs[0], with_number=False))
        script = [
            f"cd {shlex.quote(gs.BASE_DIR)} || exit",
            f"export {RQMT_VARIABLE}={shlex.quote(json.dumps(rqmt, default=str))}",
            f"srun --kill-on-bad-exit --cpus-per-task={math.ceil(rqmt['cpu'])} {call} || exit"
            if several_nodes
            else f"exec {call}",
        ]
        if several_nodes and not task.continuable:  # no single worker knows that all have succeeded
            script.append(f"touch {shlex.quote(f'{runs[0].directory}/finished.{task.name()}')}.$SLURM_ARRAY_TASK_ID")
        return ["sbatch", *options, *self._resources(rqmt), "--wrap=" + "\n".join(script)]

    def _resources(self, rqmt: Rqmt) -> list[str]:
        nodes = rqmt.get("multi_node_slots", 1)
        options = [f"--nodes={nodes}", f"--ntasks={nodes}", f"--cpus-per-task={math.ceil(rqmt['cpu'])}"]
        options.append(f"--time={_minutes(rqmt)}")
        if self._memory_option:
            options.append(f"{self._memory_option}={max(1, math.ceil(rqmt['mem']))}G")
        if rqmt["gpu"]:
            options.append("--gres=" + ":".join(filter(None, ["gpu", rqmt.get("gpu_name"), str(int(rqmt["gpu"]))])))
        if rqmt.get("partition"):
            options.append(f"--partition={rqmt['partition']}")
        extra = rqmt.get("sbatch_args", [])
        return options + (shlex.split(extra) if isinstance(extra, str) else list(map(str, extra)))


def _folder(run: Run) -> str:
    return os.path.realpath(run.directory / "engine")


def _minutes(rqmt: Rqmt) -> int:
    return max(1, math.ceil(round(rqmt["time"] * 60, 6)))  # to Slurm, 0 would mean unlimited
