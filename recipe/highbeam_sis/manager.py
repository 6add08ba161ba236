"""The manager's loop: look, submit, link outputs, sleep until a task ends."""

import pathlib
import time

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.graph import label
from highbeam_sis.dependencies import unfinished_creator
from highbeam_sis.display import Display, count_states, open_display
from highbeam_sis.engines.base import news
from highbeam_sis.outputs import Outputs, results_tables, write_incomplete_reports
from highbeam_sis.scheduler import Scheduler

_TICK_SECONDS = 0.25  # for what gives no sign: progress, checkpoints, and tasks that are not this process's children
_INTERRUPTED = 130


def run_graph() -> int:
    """Run what the loaded configs ask for, and return the exit status."""
    display = open_display()
    scheduler, outputs = Scheduler(gs.engine(), display), Outputs(display)
    try:
        _loop(scheduler, outputs, display)
    except KeyboardInterrupt:
        display.event("stopping", "Local tasks may save their state; Ctrl-C again kills them. Slurm jobs go on.")
        scheduler.stop()
        return _INTERRUPTED
    finally:
        write_incomplete_reports()
        display.close()
    return _conclude(scheduler, outputs)


def _loop(scheduler: Scheduler, outputs: Outputs, display: Display) -> None:
    known_jobs = 0
    while True:
        news.clear()
        started = time.monotonic()
        wanted = outputs.take_new_targets()
        scheduler.add(wanted)
        scheduler.cycle()
        if wanted or len(scheduler.states) > known_jobs:
            outputs.link_aliases([*wanted, *scheduler.states])
            known_jobs = len(scheduler.states)
        if outputs.update(force=not scheduler.is_busy()) or scheduler.has_news():
            continue
        if not scheduler.is_busy() and not outputs.waiting_for_files:
            return
        display.progress(scheduler.live, scheduler.states.values())
        # On a large graph or a slow file system, idle looks take up at most half of the time.
        news.wait(max(_TICK_SECONDS, time.monotonic() - started))


def _conclude(scheduler: Scheduler, outputs: Outputs) -> int:
    for table in results_tables():
        print(f"\n{table}\n\n{pathlib.Path(table).read_text(encoding='utf-8').rstrip()}\n")
    waiting = [job for job, state in scheduler.states.items() if state.state == "waiting"]
    needed = [*outputs.unmet(), *(path for job in waiting for path in job._sis_inputs)]
    missing = sorted({path.get_path() for path in needed if not unfinished_creator(path) and not path.available()})
    for file in missing:
        print(f"Missing input: {file}")
    for job in sorted(scheduler.failed):
        print(f"Failed: {label(job)}")
    if scheduler.failed:
        print("`sis log JOB` shows a job's log. Once the cause is fixed, `sis retry` runs the failed jobs again.")
    if scheduler.states:
        print(f"Jobs: {count_states(state.state for state in scheduler.states.values())}.")
    elif not targets.registered:
        print("Nothing to run: no output is registered. `config/x.py` calls its py(), and `config.x.f` calls f().")
    elif not missing and not outputs.problems:
        print("Nothing to run: all outputs are up to date.")
    return 1 if scheduler.failed or missing or outputs.problems else 0
