"""Why a job must run although one like it has finished."""

import json
import os
import pathlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from highbeam.errors import HighbeamError
from highbeam_sis.arguments import describe_arguments
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.graph import creators, label
from highbeam_sis.core.job import Job, job_finished
from highbeam_sis.directory import ARGUMENTS, ARGUMENTS_VERSION, job_directory, read_files
from highbeam_sis.survey import find_job, load_graph

_MOST_DIFFERENCES = 12
_CONTEXT = 50


class Difference(NamedTuple):
    place: str
    old: str
    new: str


def why(name: str, configs: list[str]) -> int:
    load_graph(configs)
    job = find_job(name)
    twins = _finished_twins(job)
    print(f"{label(job)} ({job._sis_path()}) has {'finished' if job._sis_finished() else 'not finished'}.")
    if not twins:
        print(f"No other {type(job).__name__} has finished, so there is nothing to compare it with.")
        return 0
    # An input that comes from another job only passes a change on, so follow it to its source.
    pairs, seen = [(job, _nearest(job, twins))], {job}
    for current, twin in pairs:
        _print(current, twin, _differences(current, twin))
        for creator, earlier in _replaced_inputs(current, twin):
            if creator not in seen:
                seen.add(creator)
                pairs.append((creator, earlier))
    return 0


def _nearest(job: Job, twins: list[pathlib.Path]) -> pathlib.Path:
    return min(twins, key=lambda twin: (len(_differences(job, twin)), -twin.stat().st_mtime))


def _finished_twins(job: Job) -> list[pathlib.Path]:
    own = job_directory(job)
    found = own.parent.glob(f"{type(job).__name__}.*")
    return [twin for twin in found if twin != own and ".cleared." not in twin.name and job_finished(str(twin))]


def _differences(job: Job, twin: pathlib.Path) -> list[Difference]:
    old, new = _both_arguments(job, twin)
    differences = []
    for name in {**new, **old}:
        was, now = old.get(name, {}), new.get(name, {})
        if was != now and _is_hashed(job, name):
            places = [place for place in {**now, **was} if was.get(place) != now.get(place)]
            differences += [Difference(name + at, was.get(at, "(absent)"), now.get(at, "(absent)")) for at in places]
    return differences


def _both_arguments(job: Job, twin: pathlib.Path) -> tuple[dict[str, dict[str, str]], dict[str, dict[str, str]]]:
    if stored := read_files(twin, ARGUMENTS):
        record = json.loads(stored[ARGUMENTS])
        if record["version"] > ARGUMENTS_VERSION:
            raise HighbeamError(f"{twin / ARGUMENTS} has version {record['version']}, which needs a newer highbeam.")
        return record["arguments"], describe_arguments(job)
    # Upstream Sisyphus ran the twin, and has noted each argument as one text.
    lines = b"".join(read_files(twin, "info").values()).decode().splitlines()
    noted = [line.split(": ", 2) for line in lines if line.startswith("PARAMETER: ")]
    own = {name: {"": _as_text(value)} for name, value in job._sis_kwargs.items()}
    return {name: {"": _as_text(text)} for _, name, text in noted}, own


def _as_text(value: object) -> str:
    try:
        return re.sub(r" at 0x[0-9a-f]+", "", str(value).partition("\n")[0]).replace(f"{gs.BASE_DIR}/", "")
    except (HighbeamError, TypeError):  # a variable that is not set yet
        return "(not known yet)"


def _is_hashed(job: Job, name: str) -> bool:
    """Found by trying: does the hash change with the argument?"""
    try:
        return job.hash(job._sis_kwargs) != job.hash({**job._sis_kwargs, name: b"another value"})
    except Exception:  # hash() has looked into it
        return True


def _replaced_inputs(job: Job, twin: pathlib.Path) -> Iterator[tuple[Job, pathlib.Path]]:
    """The jobs that only `job` reads from, each with the one of its class that only the twin read from."""
    now = {job_directory(creator).resolve(): creator for creator in creators(job._sis_inputs)}
    before = {link.resolve() for link in twin.glob("input/*") if link.exists()}
    for directory, creator in now.items():
        earlier = [old for old in before - now.keys() if old.name.startswith(f"{type(creator).__name__}.")]
        if directory not in before and earlier:
            yield creator, _nearest(creator, earlier)


def _print(job: Job, twin: pathlib.Path, differences: list[Difference]) -> None:
    print(f"\n{label(job)} differs from {os.path.relpath(twin)} in:")
    for place, old, new in differences[:_MOST_DIFFERENCES]:
        shared = len(os.path.commonprefix([old, new]))  # noqa: RUF071  (these are no paths)
        start = shared - _CONTEXT if shared > 2 * _CONTEXT else 0
        print(f"  {place}: {_excerpt(old, start)} -> {_excerpt(new, start)}")
    if differences[_MOST_DIFFERENCES:]:
        print(f"  and {len(differences) - _MOST_DIFFERENCES} more places")
    if not differences:
        print("  nothing on record: its __sis_version__, its hash(), or the inside of an object that upstream noted")


def _excerpt(text: str, start: int) -> str:
    end = start + 3 * _CONTEXT
    return "..." * bool(start) + text[start:end] + "..." * (len(text) > end)
