"""A job's directory, laid out as upstream Sisyphus does it."""

import gzip
import os
import pathlib
import pickle

from highbeam.files import atomic_path
from highbeam_sis.core.job import Job


def job_directory(job: Job) -> pathlib.Path:
    return pathlib.Path(job._sis_path(abspath=True))


def set_up(job: Job) -> None:
    directory = job_directory(job)
    for folder in ("output", "work", "input", "engine", *map(os.fspath, job._sis_output_dirs)):
        (directory / folder).mkdir(parents=True, exist_ok=True)
    with atomic_path(directory / "job.save") as draft:
        draft.write_bytes(gzip.compress(pickle.dumps(job), compresslevel=1))


def load_job(directory: pathlib.Path) -> Job:
    return pickle.loads(gzip.decompress((directory / "job.save").read_bytes()))
