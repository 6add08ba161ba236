"""Users' files as job inputs. Sisyphus hashes a file by its path; these go by content, so an edit is never missed."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeGuard
from urllib.parse import unquote, urlsplit

from highbeam.errors import HighbeamError
from highbeam.files import StrPath, write_text
from highbeam_sis.api import Job, Task, gs, tk

_REMEMBERED_BYTES = 1 << 25  # a file this large is read again only when it has been touched


def by_content(path: StrPath | tk.Path, files: Iterable[StrPath] | None = None) -> tk.Path:
    """`path`, hashed by its content and suffix. A job's output, or a path with a hash of its own, is left alone.

    A folder is hashed by the names and contents of its `files`, by default all of them.
    """
    if has_own_hash(path):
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


def has_own_hash(path: StrPath | tk.Path) -> TypeGuard[tk.Path]:
    return isinstance(path, tk.Path) and (path.creator is not None or path.hash_overwrite is not None)


def locate(source: StrPath | tk.Path, checksum: str | None = None) -> Path | tk.Path:
    """A URL's download, or a local path. A bare name that is not here is looked for below `HIGHBEAM_DATA`."""
    if has_own_hash(source):
        return source
    name = os.path.expanduser(source)
    if name.startswith(("http://", "https://")):
        return DownloadJob(name, checksum).out_file
    if not os.path.exists(name) and os.sep not in name:
        from highbeam.data.download import local_copies

        name = str(next(local_copies(name), name))
    if not os.path.exists(name):
        raise HighbeamError(f"{name}: No such file or directory.")
    return Path(os.path.abspath(name))


class DownloadJob(Job):
    """Get a file, from below `HIGHBEAM_DATA` if it is there. `checksum` is `sha256:...` or `md5:...`.

    With a checksum, the address is not part of the hash: any mirror will do.
    """

    def __init__(self, url: str, checksum: str | None = None, name: str | None = None) -> None:
        if checksum is not None and checksum.partition(":")[0] not in (
            "md5",
            "sha1",
            "sha256",
            "sha512",
            "text-sha256",
        ):
            raise HighbeamError(f"A checksum starts with its algorithm, as in 'sha256:9f86...', unlike {checksum!r}.")
        self.url = url
        self.checksum = checksum
        self.out_file = self.output_path(_file_name(url, name))

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        url, checksum = parsed_args["url"], parsed_args["checksum"]
        return super().hash({"content": checksum or url, "name": _file_name(url, parsed_args["name"])})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)  # compute nodes often cannot reach the internet

    def run(self) -> None:
        from highbeam.data.download import obtain

        obtain(self.url, Path(self.out_file.get_path()), self.checksum)


class InputJob(Job):
    """A job whose arguments named in `user_files` may be users' files. They are hashed by content."""

    user_files: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(parsed_args | {name: _all_by_content(parsed_args[name]) for name in cls.user_files})


class UnpackJob(InputJob):
    """Unpack a tar or zip file."""

    user_files = ("archive",)

    def __init__(self, archive: StrPath | tk.Path) -> None:
        self.archive = by_content(archive)
        self.out_folder = self.output_path("unpacked")
        self.rqmt = {"cpu": 1, "mem": 2, "time": 8}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from highbeam.data.archives import unpack

        folder = Path(self.out_folder.get_path())
        if not folder.exists():  # it appears whole or not at all
            unpack(Path(self.archive.get_path()), folder)


def _all_by_content(value: Any) -> Any:
    return [by_content(path) for path in value] if isinstance(value, list | tuple) else by_content(value)


def _file_name(url: str, name: str | None) -> str:
    return os.path.basename(name or unquote(urlsplit(url).path)) or "download"


def _file_digest(path: Path) -> str:
    status = path.stat()
    if status.st_size < _REMEMBERED_BYTES:
        return _read_digest(path)
    # Unlike the modification time, the change time cannot be set back.
    state = f"{path}\0{status.st_ino}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}"
    note = Path(gs.WORK_DIR, ".content-hashes", hashlib.sha256(os.fsencode(state)).hexdigest())
    if note.exists():
        return note.read_text()
    print(f"Hashing {path} ({status.st_size / 1e9:.2f} GB), once for as long as it is unchanged", file=sys.stderr)
    digest = _read_digest(path)
    with suppress(OSError):  # in someone else's experiment, it is only slower
        write_text(note, digest)
    return digest


def _read_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
