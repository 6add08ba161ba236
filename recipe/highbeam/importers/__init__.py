"""Other toolkits' models as model directories. Each kind of source has a module here and a branch in `import_model`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam.importers.returnn import import_returnn
from highbeam.importers.sources import split_function
from highbeam.model_directory import ModelDirectory, check_is_free
from highbeam.returnn.checkpoints import is_checkpoint

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?")
_FILE_ENDING = re.compile(r"\.(config|py|pt2?|pth|ckpt|bin|safetensors|index|meta|\d{3})")


def import_model(
    source: StrPath,
    directory: StrPath,
    *,
    config: StrPath | None = None,
    checkpoint: StrPath | None = None,
    vocabulary: StrPath | None = None,
    front_end: StrPath | None = None,
    blank_label: int | None = None,
    axes: Mapping[str, str] | None = None,
    lengths: Mapping[str, str] | None = None,
    language: str | None = None,
    task: str | None = None,
    chunk: float | None = None,
) -> ModelDirectory:
    """Tell what `source` is, and write it to the new `directory`."""
    check_is_free(directory)
    for_pytorch: dict[str, Any] = {"front_end": front_end, "blank_label": blank_label, "axes": axes, "lengths": lengths}
    for_huggingface = {"language": language, "task": task, "chunk": chunk}
    if _is_huggingface(source):
        from highbeam.importers.huggingface import import_huggingface

        others = {"config": config, "checkpoint": checkpoint, "vocabulary": vocabulary, **for_pytorch}
        return import_huggingface(source, directory, **for_huggingface, **others)
    for option in (option for option, value in for_huggingface.items() if value is not None):
        raise HighbeamError(f"The option {option} is for a Hugging Face model, which {source} is not.")
    if Path(source).suffix == ".pt2" or split_function(source):
        from highbeam.importers.pytorch import import_pytorch

        if config is not None:
            raise HighbeamError("The option config is for RETURNN's checkpoints, not for a PyTorch program.")
        return import_pytorch(source, directory, checkpoint=checkpoint, vocabulary=vocabulary, **for_pytorch)
    for option in (option for option, value in for_pytorch.items() if value not in (None, {})):
        raise HighbeamError(f"The option {option} is for a .pt2 file or file.py:function, which {source} is not.")
    if Path(source).suffix in (".pt", ".pth", ".ckpt", ".bin", ".safetensors") and not is_checkpoint(source):
        raise HighbeamError(
            f"{source}: weights need their module: highbeam import file.py:function DIR --checkpoint ..."
        )
    if is_checkpoint(source):
        return import_returnn(directory, config=config, checkpoint=source, vocabulary=vocabulary)
    if Path(source).is_file():
        return import_returnn(directory, config=source, checkpoint=checkpoint, vocabulary=vocabulary)
    raise HighbeamError(
        f"{source}: expected a RETURNN config, a RETURNN checkpoint such as net-model/network.080, "
        "a .pt2 file, file.py:function, or a Hugging Face model's name or folder."
    )


def _is_huggingface(source: StrPath) -> bool:
    """A folder with a config.json, or a name that is no file here and does not look like one."""
    path = Path(source)
    if path.exists() or is_checkpoint(source):
        return (path / "config.json").is_file()
    return _HUB_NAME.fullmatch(str(source)) is not None and not _FILE_ENDING.fullmatch(path.suffix)
