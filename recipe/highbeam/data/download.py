"""Getting a corpus file: from below `HIGHBEAM_DATA` if it is there, else by a checked and resumable download."""

import gzip
import hashlib
import http.client
import os
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from highbeam.errors import HighbeamError
from highbeam.files import atomic_path
from highbeam.progress import progress_bar

_TIMEOUT = 30
_PAUSES = (0.2, 1.0, 5.0)  # seconds before each new attempt that follows one without progress
_BLOCK_BYTES = 1 << 20


def obtain(url: str, path: Path, checksum: str | None) -> None:
    """Make `path` the file at `url`. `checksum` is `algorithm:hex digits`; `text-sha256` ignores carriage returns."""
    copies = list(local_copies(path.name))
    if checksum is None and len(copies) > 1:
        raise HighbeamError(f"HIGHBEAM_DATA holds both {copies[0]} and {copies[1]}. Give a checksum or the path.")
    for copy in copies:
        with atomic_path(path) as draft:
            if copy.name == path.name:
                draft.symlink_to(copy)
            else:
                with gzip.open(copy) as packed, draft.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
        if _has_checksum(path, checksum):
            print(f"Using {copy}")
            return
        print(f"Passing over {copy}, which does not have the checksum {checksum}")
        path.unlink()
    download(url, path, checksum)


def local_copies(name: str) -> Iterator[Path]:
    """The files below the folder `HIGHBEAM_DATA` that have this name, perhaps with `.gz` added."""
    root = os.environ.get("HIGHBEAM_DATA")
    if not root:
        return
    if not os.path.isabs(root) or not os.path.isdir(root):
        raise HighbeamError(f"HIGHBEAM_DATA must be the absolute path of a folder, not {root!r}.")
    for folder, folders, names in os.walk(root, followlinks=True):
        folders.sort()
        yield from [Path(folder, found) for found in (name, f"{name}.gz") if found in names][:1]


def download(url: str, path: Path, checksum: str | None) -> None:
    """Continue from `path.part` where the server allows it. `path` appears only when it is whole and checked."""
    part, version = (path.with_name(f"{path.name}.{suffix}") for suffix in ("part", "version"))
    part.touch()
    pauses = iter(_PAUSES)
    while True:
        size = part.stat().st_size
        try:
            _continue_download(url, part, version, trusts_part=checksum is not None)
            break
        except (OSError, http.client.HTTPException) as error:
            if part.stat().st_size > size:
                continue
            lasting = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if lasting or (pause := next(pauses, None)) is None:
                raise HighbeamError(
                    f"Cannot download {url} ({error}). Run again to continue, or put {path.name} "
                    "into a folder and set HIGHBEAM_DATA to it."
                ) from None
            time.sleep(pause)
    version.unlink(missing_ok=True)
    if not _has_checksum(part, checksum):
        part.unlink()
        raise HighbeamError(f"The download of {url} does not have the checksum {checksum}, and was deleted.")
    part.replace(path)


def _continue_download(url: str, part: Path, version: Path, trusts_part: bool) -> None:
    size = part.stat().st_size
    known_version = version.read_text() if version.exists() else ""
    headers = {}
    # Without a checksum, only the server can tell that the rest belongs to the same file.
    if size and (known_version or trusts_part):
        headers = {"Range": f"bytes={size}-"} | ({"If-Range": known_version} if known_version else {})
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and headers:  # it was whole already
            return
        raise
    resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
    expected = int(response.headers.get("Content-Length", 0)) or None
    with response, part.open("ab" if resumed else "wb") as file, progress_bar(part.stem, expected, "B") as bar:
        version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
        received = 0
        while block := response.read(_BLOCK_BYTES):
            received += file.write(block)
            bar.update(len(block))
    if expected not in (None, received):
        raise ConnectionError(f"the connection closed after {received} of {expected} bytes")


def _has_checksum(path: Path, checksum: str | None) -> bool:
    if checksum is None:
        return True
    algorithm, _, digits = checksum.partition(":")
    digest = hashlib.new(algorithm.removeprefix("text-"), usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block.replace(b"\r", b"") if algorithm.startswith("text-") else block)
    return digest.hexdigest() == digits.lower()
