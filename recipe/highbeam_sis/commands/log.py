import os

from highbeam.errors import HighbeamError
from highbeam_sis.core.graph import label
from highbeam_sis.directory import job_directory, read_files
from highbeam_sis.runs import visible_lines
from highbeam_sis.survey import find_job, load_graph


def log(name: str, configs: list[str], lines: int | None, versions: bool) -> int:
    load_graph(configs)
    job = find_job(name)
    directory = job_directory(job)
    if not directory.exists():
        raise HighbeamError(f"{label(job)} has not started yet.")
    files = read_files(directory, "versions.") if versions else read_files(directory, "log.")
    if not files and not versions:
        files = read_files(directory, "engine/")
    if not files:
        raise HighbeamError(f"{label(job)} has no {'record of versions' if versions else 'log'} in {job._sis_path()}.")
    for file, content in files.items():
        print(f"==> {os.path.relpath(directory / file)} <==")
        print("\n".join(visible_lines(content)[-(lines or 0) :]))
    return 0
