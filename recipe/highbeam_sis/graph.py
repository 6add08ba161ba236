"""Walking the job graph, without recursion: a chain may be thousands of jobs deep."""

from collections.abc import Callable, Iterable, Iterator

from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath


def creators(paths: Iterable[AbstractPath]) -> list[Job]:
    return sorted({path.creator for path in paths if path.creator})


def inputs_first(roots: Iterable[Job], skip: Callable[[Job], bool] = lambda job: False) -> Iterator[Job]:
    """Each job once, after the jobs that it reads from. A skipped job hides what only it leads to."""
    seen: set[Job] = set()
    stack = [(job, False) for job in reversed(list(roots))]
    while stack:
        job, inputs_done = stack.pop()
        if inputs_done:
            yield job
        elif job not in seen:
            seen.add(job)
            if not skip(job):
                stack.append((job, True))
                stack += [(creator, False) for creator in reversed(creators(job._sis_inputs))]
