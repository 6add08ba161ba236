"""Users' files as job inputs. Sisyphus hashes a file by its path; these go by content, so an edit is never missed."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from highbeam.errors import HighbeamError
from highbeam.files import StrPath, write_text
from highbeam_sis.api import gs, tk

_REMEMBERED_BYTES = 1 << 25  # a file this large is read again only when it has been touched


def by_content(path: StrPath | tk.Path, files: Iterable[StrPath] | None = None) -> tk.Path:
    """`path`, hashed by its content and suffix. A job's output, or a path with a hash of its own, is left alone.

    A folder is hashed by the names and contents of its `files`, by default all of them.
    """
    if isinstance(path, tk.Path) and (path.creator is not None or path.hash_overwrite is not None):
        return path
    place = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        if files is None and not place.is_dir():
            digest = _file_digest(place) + place.suffix
        else:
            found = filter(Path.is_file, place.rglob("*")) if files is None else map(Path, files)
            listing = sorted(f"{os.path.relpath(file, place)}\0{_file_digest(file)}" for file in found)
            digest = hashlib.sha256(os.fsencode("\0".join(listing))).hexdigest()
    except OSError as error:
        raise HighbeamError(f"{error.filename}: {error.strerror}.") from None
    return tk.Path(str(place), hash_overwrite=f"content/{digest}")


def _file_digest(path: Path) -> str:
    status = path.stat()
    if status.st_size < _REMEMBERED_BYTES:
        return _read_digest(path)
    # Unlike the modification time, the change time cannot be set back.
    state = f"{path}\0{status.st_ino}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}"
    note = Path(gs.WORK_DIR, ".content-hashes", hashlib.sha256(os.fsencode(state)).hexdigest())
    if note.exists():
        return note.read_text()
    digest = _read_digest(path)
    with suppress(OSError):  # in someone else's experiment, it is only slower
        write_text(note, digest)
    return digest


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
