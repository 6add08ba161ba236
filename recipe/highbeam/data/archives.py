"""Unpacking tar and zip files. Only plain files come out, and only inside the target folder."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from highbeam.errors import HighbeamError
from highbeam.files import atomic_path
from highbeam.progress import progress_bar

MAX_GROWTH = 100  # times the archive's size
_ALWAYS_ALLOWED_BYTES = 1 << 30


def unpack(archive: Path, folder: Path) -> None:
    """`folder` appears only when all is unpacked."""
    try:
        allowed_bytes = _ALWAYS_ALLOWED_BYTES + MAX_GROWTH * archive.stat().st_size
        with atomic_path(folder) as draft, progress_bar(f"Unpacking {archive.name}", None, "file") as bar:
            draft.mkdir()
            for name, size, content in _zip_files(archive) if archive.suffix == ".zip" else _tar_files(archive):
                if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                    raise HighbeamError(f"the member {name!r} would land outside the folder")
                if content is None:
                    raise HighbeamError(f"the member {name!r} is a link or a device, not a plain file")
                if (allowed_bytes := allowed_bytes - size) < 0:
                    raise HighbeamError(f"it unpacks to more than {MAX_GROWTH} times its size")
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                bar.update()
    except (HighbeamError, OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise HighbeamError(f"Cannot unpack {archive}: {str(error).splitlines()[0].rstrip(':')}.") from None


def _tar_files(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if not member.isdir():
                yield member.name, member.size, archive.extractfile(member) if member.isfile() else None
        # gzip compares its checksum only when it is read to the very end.
        while archive.fileobj and archive.fileobj.read(1 << 20):
            pass


def _zip_files(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                yield member.filename, member.file_size, None if is_link else archive.open(member)
