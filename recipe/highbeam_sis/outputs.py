"""Keeps output/ and alias/ true to the graph, and calls the callbacks whose inputs are there."""

import os
import pathlib
import time
from collections.abc import Callable

from highbeam.errors import HighbeamError
from highbeam.files import write_text
from highbeam_sis.configs import continue_async_configs
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.graph import aliases, creators, inputs_first
from highbeam_sis.core.hash import short_hash
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath
from highbeam_sis.core.targets import Output, Report, Target
from highbeam_sis.dependencies import is_late
from highbeam_sis.directory import job_directory, link
from highbeam_sis.display import Display
from highbeam_sis.explain import explain

RESULTS_TABLE = "results.md"
_LONGEST_PAUSE_SECONDS = 5


class Outputs:
    def __init__(self, display: Display) -> None:
        self.problems = 0
        self.waiting_for_files = False
        self._display = display
        self._taken = 0
        self._next_update = 0.0
        self._unmet: dict[Target, list[AbstractPath]] = {}
        self._claims: dict[str, object] = {}  # by the name of a link, what it stands for
        self._aliased: set[Job] = set()

    def take_new_targets(self) -> list[Job]:
        """Take in what has been registered since the last call, and return the jobs that it wants."""
        new, self._taken = targets.registered[self._taken :], len(targets.registered)
        for target in new:
            self._unmet[target] = list(target.required)
            if isinstance(target, Output):
                self._retire_old_links(target)
            elif isinstance(target, Report):
                # A link shows `sis clean` which jobs it needs. A report cannot.
                write_text(sources_of(target.file), "".join(f"{path.get_path()}\n" for path in target.required))
        return [job for target in new for job in creators(target.required)]

    def _retire_old_links(self, output: Output) -> None:
        """Until the new result is there, an old one must not pass for it."""
        for name in output.links():
            self._claim(name, output.path)
            is_current = os.path.realpath(name) == os.path.realpath(output.path.get_path())
            if os.path.islink(name) and not (is_current and output.path.available()):
                os.unlink(name)

    def link_aliases(self, jobs: list[Job]) -> None:
        for job in inputs_first(jobs, skip=self._aliased.__contains__):
            self._aliased.add(job)
            for alias in aliases(job):
                name = os.path.join(gs.ALIAS_DIR, alias)
                self._claim(name, job)
                try:
                    _link(name, job_directory(job))
                except HighbeamError as error:
                    self._display.warn(str(error))

    def _claim(self, name: str, meaning: object) -> None:
        if self._claims.get(name, meaning) != meaning:
            self._display.warn(f"{name} is the name of both {self._claims[name]!r} and {meaning!r}. The last counts.")
        self._claims[name] = meaning

    def update(self, force: bool) -> bool:
        """Complete the targets whose paths are there, and say whether that has brought new ones."""
        started = time.monotonic()
        if started < self._next_update and not force:
            return False
        self.waiting_for_files = False
        for target in list(self._unmet):
            if not self._guarded(_name(target), self._advance, target):
                del self._unmet[target]
        self._guarded("An async config", continue_async_configs)
        # With thousands of outputs, looking at them all must not hold up the jobs.
        self._next_update = started + min(10 * (time.monotonic() - started), _LONGEST_PAUSE_SECONDS)
        return self._taken < len(targets.registered)

    def _advance(self, target: Target) -> None:
        unmet = self._unmet[target]
        while unmet:
            if is_late(unmet[-1]):
                self.waiting_for_files = True
                self._display.waiting_for(unmet[-1])
                break
            if not unmet[-1].available():
                break
            unmet.pop()
        if not unmet:
            target.complete()
            if isinstance(target, Output):
                self._link_output(target)
            del self._unmet[target]
        elif isinstance(target, Report):
            target.refresh()

    def _link_output(self, output: Output) -> None:
        for name in output.links():
            file = pathlib.Path(output.path.get_path()).resolve()
            if self._claims.get(name) == output.path and _link(name, file) and gs.FINISHED_LOG:
                os.makedirs(os.path.dirname(gs.FINISHED_LOG) or ".", exist_ok=True)
                with open(gs.FINISHED_LOG, "a", encoding="utf-8") as log:
                    log.write(f"{time.strftime('%F %T')}: Finished output: {name} (-> {output.path.rel_path()})\n")

    def _guarded(self, name: str, function: Callable[..., object], *arguments: object) -> bool:
        """A fault in a report or callback is shown and fails the run, but the jobs go on."""
        try:
            function(*arguments)
        except Exception as error:
            self.problems += 1
            self._display.event("FAILED", f"{name}: {explain(error)}")
            return False
        return True

    def unmet(self) -> list[AbstractPath]:
        return [path for paths in self._unmet.values() for path in paths]


def _link(name: str, target: pathlib.Path) -> bool:
    place = pathlib.Path(name)
    if not place.is_symlink() and place.parent.resolve().is_relative_to(pathlib.Path(gs.WORK_DIR).resolve()):
        raise HighbeamError(f"{name} was not linked: its folder is itself a link into a job. Rename one of the two.")
    return link(place, target)


def sources_of(report: str) -> pathlib.Path:
    """The file that lists the paths which a report is made from."""
    return pathlib.Path(gs.WORK_DIR, ".reports", short_hash(os.path.normpath(report)))


def write_incomplete_reports() -> None:
    for target in targets.registered:
        if isinstance(target, Report):
            target.refresh(force=True)


def results_tables() -> list[str]:
    """The outputs and reports named results.md that exist."""
    files = [file for target in targets.registered for file in _files(target)]
    return [file for file in dict.fromkeys(files) if os.path.basename(file) == RESULTS_TABLE and os.path.isfile(file)]


def _files(target: Target) -> list[str]:
    return target.links() if isinstance(target, Output) else [target.file] if isinstance(target, Report) else []


def _name(target: Target) -> str:
    return f"The output {target.name}" if isinstance(target, Output) else "".join(_files(target)) or "A callback"
