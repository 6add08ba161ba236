"""Talking to Slurm, and reading its queue. Needs no accounting database: `squeue` also lists jobs that just ended."""

import getpass
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from highbeam.errors import HighbeamError
from highbeam_sis.core import global_settings as gs
from highbeam_sis.engines.base import Ended, Live, NoAnswer

_COLUMNS = ("ArrayJobID", "ArrayTaskID", "State", "exit_code", "Partition", "Name", "WorkDir", "Reason")
_SEPARATOR = "|#|"
_ENDINGS = {
    "TIMEOUT": Ended("it reached its time limit", out_of_time=True),
    "OUT_OF_MEMORY": Ended("it ran out of memory", out_of_memory=True),
    "CANCELLED": Ended("it was cancelled"),
    "PREEMPTED": Ended("it was pre-empted"),
    "NODE_FAIL": Ended("its node failed"),
    "BOOT_FAIL": Ended("its node did not boot"),
    "DEADLINE": Ended("it missed its deadline"),
    "COMPLETED": Ended("it ended without finishing", files_may_be_late=True),
}


class Entry(NamedTuple):
    """One task of a job array."""

    job_id: int
    state: str
    wait_status: int = 0
    partition: str = ""
    reason: str = ""

    def sighting(self) -> Live | Ended:
        if self.state == "FAILED":
            return Ended.with_status(-(self.wait_status & 0x7F) or self.wait_status >> 8 or 1)
        if self.state in _ENDINGS:
            return _ENDINGS[self.state]
        # Any state not known to be an end counts as alive.
        if self.state in ("RUNNING", "COMPLETING"):
            return Live("running")
        reason = self.state if self.reason in ("", "None") else self.reason
        return Live("queue", f"Slurm job {self.job_id}: {reason}")


Queue = dict[tuple[str, str, int], Entry]  # by working directory, job name and array index


def run_slurm(
    command: list[str], gateway: str | None, pass_fds: Sequence[int] = ()
) -> subprocess.CompletedProcess[str]:
    name = command[0]
    if gateway:
        command = ["ssh", "-x", "-o", "BatchMode=yes", "--", gateway, shlex.join(command)]
    # SQUEUE_PARTITION and its like would hide jobs.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    try:
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=gs.WAIT_PERIOD_SLURM_COMMAND,
            pass_fds=pass_fds,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{name} gave no answer in {gs.WAIT_PERIOD_SLURM_COMMAND} s") from None
    except FileNotFoundError:
        raise HighbeamError(f"settings.py asks for Slurm, but `{command[0]}` is not on the PATH.") from None


def read_queue(gateway: str | None) -> Queue:
    columns = ",".join(f"{column}:0{_SEPARATOR}" for column in _COLUMNS)
    options = ["--noheader", "--all", "--array", "--states=all", f"--user={getpass.getuser()}", f"--Format={columns}"]
    answer = run_slurm(["squeue", *options], gateway)
    if answer.returncode != 0:
        raise NoAnswer(f"squeue failed: {answer.stderr.strip()}")
    rows = []
    for line in answer.stdout.splitlines():
        try:
            job_id, index, state, status, partition, name, folder, reason, _ = line.split(_SEPARATOR)
            if index != "N/A":
                rows.append(((folder, name, int(index)), Entry(int(job_id), state, int(status), partition, reason)))
        except ValueError:
            raise NoAnswer(f"squeue printed an unexpected line: {line!r}") from None
    # Of several submissions of one run, a live one counts, else the latest.
    return dict(sorted(rows, key=lambda row: (isinstance(row[1].sighting(), Live), row[1].job_id)))


def longest_hours(partition: str, gateway: str | None) -> float | None:
    """A partition's time limit, if it has one."""
    answer = run_slurm(["scontrol", "show", "partition", partition], gateway)
    match = re.search(r"MaxTime=(?:(\d+)-)?(\d+):(\d+):\d+", answer.stdout)
    return int(match[1] or 0) * 24 + int(match[2]) + int(match[3]) / 60 if match else None
