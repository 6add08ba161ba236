import sys

from highbeam.errors import HighbeamError
from highbeam_sis.commands.status import print_states
from highbeam_sis.configs import load_configs
from highbeam_sis.directory import job_directory, set_aside
from highbeam_sis.manager import run_graph
from highbeam_sis.states import LIVE
from highbeam_sis.survey import load_graph, survey


def manager(
    configs: list[str], run: bool, dry_run: bool, clear_errors: bool, clear_interrupted: bool, _ignore_errors: bool
) -> int:
    to_clear = ["error", "retry_error"] * clear_errors + ["interrupted_not_resumable"] * clear_interrupted
    if run and not dry_run and not to_clear:
        load_configs(configs)
        return run_graph()
    load_graph(configs)
    states = survey()
    if dry_run:
        print_states(states, hidden=("finished",), most=sys.maxsize)
        return 0
    if not run and any(state.state != "finished" for state in states.values()):
        print_states(states)
        if not sys.stdin.isatty():
            raise HighbeamError("Nothing was started, as there is no terminal to ask on. Use `sis manager -r`.")
        if input("Start? [Y/n] ").strip().lower() not in ("", "y", "yes"):
            return 0
        if to_clear:
            states = survey()  # a failed job may have been retried while the question stood
    for job, state in states.items():
        if state.state in to_clear and not state.having(LIVE) and job_directory(job).exists():
            set_aside(job)
    return run_graph()
