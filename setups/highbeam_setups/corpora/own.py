"""A user's own corpora."""

import os
from pathlib import Path
from typing import Any

from highbeam.files import StrPath
from highbeam_jobs.corpus import ImportCorpusJob, SplitCorpusJob
from highbeam_jobs.inputs import UnpackJob, locate
from highbeam_sis.api import tk

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def import_corpus(
    source: StrPath | tk.Path, *, checksum: str | None = None, inside: str = "", **options: Any
) -> tk.Path:
    """A corpus file from a manifest, folder, archive or URL. `options` are those of `ImportCorpusJob`.

    `inside` names a manifest or folder within a folder or archive.
    """
    place = _unpacked(locate(source, checksum), also_zip=bool(inside))
    if inside:
        place = place.join_right(inside) if isinstance(place, tk.Path) else place / inside
    return ImportCorpusJob(place, **options).out_corpus


def split_corpus(
    corpus: tk.Path, dev_share: float = 0.1, test_share: float = 0.1, by: str = "id"
) -> tuple[tk.Path, tk.Path, dict[str, tk.Path]]:
    """The first three arguments of `prepare_speech` and `prepare_text`, from one corpus."""
    parts = SplitCorpusJob(corpus, dev_share, test_share, by).out_corpora
    return parts["train"], parts["dev"], {"test": parts["test"]}


def _unpacked(place: Path | tk.Path, also_zip: bool) -> Path | tk.Path:
    """The content of a tar file; anything else as it is. Zip files can be read in place."""
    is_archive = os.fspath(place).endswith((*_TAR_SUFFIXES, ".zip") if also_zip else _TAR_SUFFIXES)
    return UnpackJob(place).out_folder if is_archive else place
