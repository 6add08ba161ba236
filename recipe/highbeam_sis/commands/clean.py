"""Finds the job directories that nothing uses any more."""

import os
import pathlib
from collections.abc import Iterable, Iterator

from highbeam.errors import HighbeamError
from highbeam.files import read_lines
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.graph import all_jobs, may_grow
from highbeam_sis.core.job import job_finished
from highbeam_sis.directory import job_directory, remove
from highbeam_sis.outputs import sources_of
from highbeam_sis.runs import Run, read_submissions
from highbeam_sis.survey import load_graph, pending_callbacks


def clean(configs: list[str], delete: bool, linked: bool) -> int:
    load_graph(configs)
    jobs = all_jobs()
    if not targets.registered:
        raise HighbeamError("These configs register no output, so every job would count as unused.")
    is_partial = pending_callbacks() or any(may_grow(job) and not job._sis_runnable() for job in jobs)
    if is_partial and delete:
        raise HighbeamError("A callback or update() may still add jobs to the graph. Let the manager finish first.")

    directories = {_real_place(directory): directory for directory in _job_directories()}
    paths = [*(path for job in jobs for path in job._sis_inputs), *(p for t in targets.registered for p in t.required)]
    wanted = [*map(job_directory, jobs), *(pathlib.Path(path.get_path()) for path in paths if not path.creator)]
    wanted += [place for place in directories if _may_be_live(place)]
    used = _reachable(wanted, directories)
    # A link or report may be another config's, which shares this work directory.
    links = [*_links(gs.OUTPUT_DIR), *_links(gs.ALIAS_DIR), *_sources_of_reports()]
    spared = set() if linked else _reachable(links, directories) - used

    unused = sorted(directories[place] for place in directories.keys() - used - spared)
    total = 0
    for directory in unused:
        total += (size := _size(directory))
        print(f"{size / 1e6:10.1f} MB  {directory}")
        if delete:
            remove(directory)
    summary = f"{len(unused)} unused job directories, {total / 1e6:.1f} MB"
    print(f"Deleted {summary}." if delete else f"{summary}." + " `--delete` deletes them." * bool(unused))
    if spared:
        print(f"Left out: {len(spared)} that these configs do not use but output/ or alias/ lead to (see --linked).")
    return 0


def _job_directories() -> Iterator[pathlib.Path]:
    for folder, names, _ in os.walk(gs.WORK_DIR):
        candidates = [pathlib.Path(folder, name) for name in names if "." in name]  # module folders have no dot
        names[:] = [name for name in names if "." not in name]
        yield from (found for found in candidates if (found / "output").is_dir() and (found / "info").is_file())


def _real_place(directory: pathlib.Path) -> pathlib.Path:
    """Without links, except that a job directory may be one itself."""
    return directory.parent.resolve() / directory.name


def _reachable(starts: Iterable[pathlib.Path], directories: dict[pathlib.Path, pathlib.Path]) -> set[pathlib.Path]:
    """The job directories that hold these paths, and those that they link to, as inputs or from their outputs."""
    reached: set[pathlib.Path] = set()
    pending = list(starts)
    while pending:
        path = pending.pop()
        places = [_real_place(place) for place in (path, *path.parents) if "." in place.name]
        real = path.resolve()
        for holder in (*places, real, *real.parents):
            if holder in directories and holder not in reached:
                reached.add(holder)
                pending += [*_links(holder / "input"), *_links(holder / "output")]
    return reached


def _links(top: str | pathlib.Path) -> Iterator[pathlib.Path]:
    """Where the links below a folder point."""
    for folder, folders, files in os.walk(top):
        for name in (*folders, *files):
            if os.path.islink(link := os.path.join(folder, name)):
                yield pathlib.Path(folder, os.readlink(link))


def _sources_of_reports() -> Iterator[pathlib.Path]:
    for folder, _, files in os.walk(gs.OUTPUT_DIR):
        for listing in (sources_of(os.path.join(folder, file)) for file in files):
            if os.path.exists(listing):
                yield from map(pathlib.Path, read_lines(listing))


def _may_be_live(directory: pathlib.Path) -> bool:
    """Whether a task is running, or has been submitted and may still be queued."""
    if job_finished(str(directory)) or ".cleared." in directory.name:
        return False
    logs = directory.glob("submit_log.*")
    runs = [Run(directory, log.suffix[1:], number) for log in logs for number in read_submissions(log)]
    return any(run.has_worker() or _awaits_start(run) for run in runs)


def _awaits_start(run: Run) -> bool:
    """Whether no worker has written since the last submission. A resumed task has an old log while it is queued."""
    if run.file("finished").exists() or run.file("error").exists():
        return False
    traces = [file for file in (run.file("log"), run.file("usage")) if file.exists()]
    return all(file.stat().st_mtime <= run.submit_log.stat().st_mtime for file in traces)


def _size(directory: pathlib.Path) -> int:
    walk = [] if directory.is_symlink() else os.walk(directory)
    return sum(os.lstat(os.path.join(folder, file)).st_size for folder, _, files in walk for file in files)
