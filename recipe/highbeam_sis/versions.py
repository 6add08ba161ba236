"""The record of which code ran a task."""

import hashlib
import inspect
import json
import os
import pathlib
import shutil
import subprocess
import sys

from highbeam.files import write_text
from highbeam_sis.runs import Run


def record_versions(run: Run, job_class: type) -> None:
    source = pathlib.Path(inspect.getfile(job_class)).resolve()
    checkouts = {_checkout(place) for place in (source, pathlib.Path(__file__), pathlib.Path.cwd())}
    record = {
        "version": 1,
        "python": sys.version,
        "job_source": {"file": str(source), "sha256": hashlib.sha256(source.read_bytes()).hexdigest()},
        "git": {str(root): _git_state(root) for root in checkouts if root and shutil.which("git")},
        "packages": _installed_packages(),
    }
    write_text(run.file("versions"), json.dumps(record, indent=1, sort_keys=True) + "\n")


def _checkout(place: pathlib.Path) -> pathlib.Path | None:
    return next((folder for folder in (place, *place.parents) if (folder / ".git").exists()), None)


def _git_state(root: pathlib.Path) -> dict[str, object]:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--no-renames", "-uno"]
    lines = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()
    return {
        "commit": next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), None),
        "modified": [line.split(" ", 8)[-1] for line in lines if not line.startswith("#")],
    }


def _installed_packages() -> dict[str, str]:
    """From the names of the NAME-VERSION.dist-info folders: importlib.metadata takes longer than a small task."""
    names = [name for folder in reversed(sys.path) if os.path.isdir(folder) for name in os.listdir(folder)]
    stems = [name.removesuffix(".dist-info") for name in names if name.endswith(".dist-info")]
    return {package: version for package, _, version in (stem.partition("-") for stem in stems)}
