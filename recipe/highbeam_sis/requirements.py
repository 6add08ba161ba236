"""What to request for a task: the recipe's `rqmt`, the engine's defaults, and more of whatever ran out last time."""

import re
from typing import Any

from highbeam.errors import HighbeamError
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.task import Rqmt, Task
from highbeam_sis.runs import Submission

_DEFAULTS = {"cpu": 1, "gpu": 0, "mem": 1, "time": 1}
_GIGABYTES = {"K": 2**-20, "M": 2**-10, "": 1, "G": 1, "T": 2**10}


def asked_for(task: Task, engine_defaults: Rqmt) -> Rqmt:
    return _in_numbers({**_DEFAULTS, **engine_defaults, **task.rqmt()})


def to_request(task: Task, asked: Rqmt, history: list[Submission], last_usage: dict[str, Any] | None) -> Rqmt:
    """`last_usage` is given after an interruption."""
    rqmt = dict(asked)
    if history:
        # A raised value stays until the recipe asks for another. Upstream's log does not say what was asked for.
        last = history[-1]
        asked_then = last.get("asked", history[0])
        rqmt = {key: last.get(key, value) if asked_then.get(key) == value else value for key, value in asked.items()}
    if last_usage is not None:
        rqmt = (task._update_rqmt or gs.update_engine_rqmt)(last_rqmt=rqmt, last_usage=last_usage)
    return _in_numbers({**_DEFAULTS, **gs.check_engine_limits(rqmt, task)})


def _in_numbers(rqmt: Rqmt) -> Rqmt:
    for key in ("cpu", "gpu"):
        if not isinstance(rqmt[key], (int, float)) or rqmt[key] < 0:
            raise HighbeamError(f"rqmt[{key!r}] must be a count, not {rqmt[key]!r}.")
    return {**rqmt, "mem": _gigabytes(rqmt["mem"]), "time": _hours(rqmt["time"])}


def _gigabytes(amount: object) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d*)?) ?([KMGT]?)(?:(?<=[KMGT])B)?", str(amount).upper())
    if not match:
        raise HighbeamError(f"rqmt['mem'] must be a number of GB, or a text like '512M' or '2G', not {amount!r}.")
    return float(match[1]) * _GIGABYTES[match[2]]


def _hours(duration: object) -> float:
    if match := re.fullmatch(r"(\d+):(\d\d):(\d\d)", str(duration)):
        return int(match[1]) + int(match[2]) / 60 + int(match[3]) / 3600
    if not re.fullmatch(r"\d+(\.\d*)?", str(duration)):
        raise HighbeamError(f"rqmt['time'] must be a number of hours, or a text like '1:30:00', not {duration!r}.")
    return float(str(duration))
