"""Public speech corpora."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from highbeam.data.settings import AudioFeatures, Units
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath
from highbeam_jobs.corpus import ConnectDigitsJob, JoinCorporaJob
from highbeam_jobs.inputs import DownloadJob, locate
from highbeam_setups.corpora.own import import_corpus
from highbeam_setups.corpora.prepare import WORDS, Data, prepare_speech
from highbeam_sis.api import tk

_DIGITS_URL = "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/heads/master.zip"
_LIBRISPEECH_URL = "https://www.openslr.org/resources/12"
_LIBRISPEECH_CHECKSUMS = {
    "train-clean-100": "md5:2a93770f6d5c6c964bc36631d331a522",
    "train-clean-360": "md5:c0e676e450a7ff2f54aeade5171606fa",
    "train-other-500": "md5:d1a0fd59409feb2c614ce4d30c387708",
    "dev-clean": "md5:42e2234ba48799c1f50f24a7926300a1",
    "dev-other": "md5:c8d0bcc9cca99d4f8b62fcc847357931",
    "test-clean": "md5:32fa31d27d2e1cad72775fee3f4849a9",
    "test-other": "md5:fb5a50374b501bb3bac4815ee91d3135",
}


def digits(source: StrPath | None = None, *, passes: int = 8, max_digits: int = 7, **options: Any) -> Data:
    """Strings of digits from the Free Spoken Digit Dataset, with its official test set.

    `source` is its zip file, folder or URL. `options` go to `prepare_speech`; the defaults are words and 40 log-mel
    features at 8 kHz.
    """
    default = DownloadJob(_DIGITS_URL, name="free-spoken-digit-dataset-master.zip").out_file
    corpora = ConnectDigitsJob(locate(source or default), passes, max_digits).out_corpora
    options = {"target": WORDS, "features": AudioFeatures(size=40, sample_rate=8000), **options}
    return prepare_speech(corpora["train"], corpora["dev"], {"test": corpora["test"]}, **options)


def librispeech(
    source: StrPath | None = None,
    *,
    train: Sequence[str] = ("train-clean-100", "train-clean-360", "train-other-500"),
    dev: Sequence[str] = ("dev-clean", "dev-other"),
    tests: Sequence[str] = ("dev-clean", "dev-other", "test-clean", "test-other"),
    **options: Any,
) -> Data:
    """LibriSpeech, downloaded unless `source` is a folder or an archive with the subsets.

    `options` go to `prepare_speech`; the defaults are 10,000 BPE merges and 80 log-mel features.
    """
    root = None if source is None else locate(source)
    corpora = {name: _librispeech_subset(root, name) for name in dict.fromkeys([*train, *dev, *tests])}

    def joined(names: Sequence[str]) -> tk.Path:
        return JoinCorporaJob([corpora[name] for name in names]).out_corpus if len(names) > 1 else corpora[names[0]]

    options = {"target": Units("bpe", 10_000), "shards": 32, **options}
    return prepare_speech(joined(train), joined(dev), {name: corpora[name] for name in tests}, **options)


def _librispeech_subset(root: Path | tk.Path | None, name: str) -> tk.Path:
    inside = f"LibriSpeech/{name}"
    if root is None:
        if name not in _LIBRISPEECH_CHECKSUMS:
            raise HighbeamError(f"LibriSpeech has no subset {name!r}. {suggest(name, _LIBRISPEECH_CHECKSUMS)}")
        root = locate(f"{_LIBRISPEECH_URL}/{name}.tar.gz", _LIBRISPEECH_CHECKSUMS[name])
    elif isinstance(root, Path) and root.is_dir():
        found = next(
            filter(Path.exists, (root / name, root / inside, root / f"{name}.zip", root / f"{name}.tar.gz")), None
        )
        if found is None:
            raise HighbeamError(f"{root} holds no folder or archive named {name}.")
        root, inside = found, inside if found.name.endswith(".tar.gz") else ""
    return import_corpus(root, inside=inside, format="librispeech")
