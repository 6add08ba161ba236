"""A job's directory, laid out as upstream Sisyphus does it."""

import gzip
import itertools
import json
import os
import pathlib
import pickle
import shutil

from highbeam.errors import HighbeamError
from highbeam.files import atomic_path, write_text
from highbeam_sis.arguments import describe_arguments
from highbeam_sis.core import global_settings as gs
from highbeam_sis.core.graph import creators
from highbeam_sis.core.job import Job

ARCHIVE = "finished.tar.gz"
ARGUMENTS = "arguments.json"
ARGUMENTS_VERSION = 1
_LONGEST_FILE_NAME = 255


def job_directory(job: Job) -> pathlib.Path:
    return pathlib.Path(job._sis_path(abspath=True))


def list_files(job: Job) -> set[str]:
    try:
        return set(os.listdir(job_directory(job)))
    except FileNotFoundError:
        return set()


def set_up(job: Job) -> None:
    """Write all that a worker needs. Repeating it is harmless, even while one runs."""
    try:
        saved = pickle.dumps(job)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise HighbeamError(f"{type(job).__name__} cannot be pickled for its worker: {error}") from None
    directory = job_directory(job)
    if directory.is_symlink() and not directory.exists():
        directory.unlink()
    for folder in ("output", "work", "input", "engine", *(path.get_path() for path in job._sis_output_dirs)):
        (directory / folder).mkdir(parents=True, exist_ok=True)
    for creator in creators(job._sis_inputs):
        name = creator.job_id().replace("/", "_")[-_LONGEST_FILE_NAME:]
        link(directory / "input" / name, job_directory(creator))
    write_text(directory / "info", _info(job))
    write_text(directory / ARGUMENTS, json.dumps({"version": ARGUMENTS_VERSION, "arguments": describe_arguments(job)}))
    with atomic_path(directory / "job.save") as draft:
        draft.write_bytes(gzip.compress(saved, compresslevel=1))


def _info(job: Job) -> str:
    entries = {
        "TAG": job.tags,
        "INPUT": [path.get_path() for path in job._sis_inputs],
        "PARAMETER": [f"{name}: {value}" for name, value in job._sis_kwargs.items()],
        "ALIAS": job._sis_aliases,
    }
    return "".join(f"{heading}: {entry}\n" for heading, group in entries.items() for entry in sorted(group))


def load_job(directory: pathlib.Path) -> Job:
    return pickle.loads(gzip.decompress((directory / "job.save").read_bytes()))


def link(name: pathlib.Path, target: pathlib.Path) -> bool:
    """Make `name` a symlink to `target`, and say whether that is a change."""
    if name.is_symlink():
        if name.readlink() == target:
            return False
    elif name.exists():
        raise HighbeamError(f"{name} is not a link, so it was left alone. Move it away to get the link to {target}.")
    name.parent.mkdir(parents=True, exist_ok=True)
    draft = name.with_name(f".link-{os.getpid()}")
    draft.symlink_to(target)
    draft.replace(name)
    return True


def has_finished_parts(job: Job) -> bool:
    """Whether a task, or one of its ids, has finished: work that starting afresh would repeat."""
    return any(name.startswith("finished.") for name in list_files(job))


def set_aside(job: Job) -> None:
    """Rename the directory, so that the job starts afresh and nothing is lost."""
    directory = job_directory(job)
    names = (f"{directory}.cleared.{number:04}" for number in itertools.count(1))
    directory.rename(next(name for name in names if not os.path.lexists(name)))


def archive(job: Job) -> None:
    """Delete a finished job's scratch folder, and pack its small files into one."""
    import tarfile

    directory = job_directory(job)
    if directory.is_symlink():  # imported from somebody else's work directory
        return
    if not gs.JOB_CLEANUP_KEEP_WORK:
        shutil.rmtree(directory / "work", ignore_errors=True)
    packed = [file for file in directory.iterdir() if file.name not in ("output", "input", "info", "work", ARCHIVE)]
    with atomic_path(directory / ARCHIVE) as draft, tarfile.open(draft, "w:gz", format=tarfile.GNU_FORMAT) as tar:
        for file in packed:
            tar.add(file, file.name)
    for file in packed:
        remove(file)


def remove(path: pathlib.Path) -> None:
    """Delete a file or folder. Of a link, only the link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def read_files(directory: pathlib.Path, prefix: str) -> dict[str, bytes]:
    """A job's files whose names start with `prefix`, oldest first, whether archived or not."""
    import tarfile

    files = sorted(directory.glob(f"{prefix}*"), key=os.path.getmtime)
    if files or not (directory / ARCHIVE).exists() or not tarfile.is_tarfile(directory / ARCHIVE):
        return {str(file.relative_to(directory)): file.read_bytes() for file in files}
    with tarfile.open(directory / ARCHIVE) as tar:
        members = sorted((member for member in tar if member.name.startswith(prefix)), key=lambda member: member.mtime)
        return {member.name: stream.read() for member in members if (stream := tar.extractfile(member))}
