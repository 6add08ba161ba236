"""Other toolkits' models as model directories. Each kind of source has a module here and a branch in `import_model`."""

from pathlib import Path

from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam.importers.returnn import import_returnn
from highbeam.model_directory import ModelDirectory, check_is_free
from highbeam.returnn.checkpoints import is_checkpoint


def import_model(
    source: StrPath,
    directory: StrPath,
    *,
    config: StrPath | None = None,
    checkpoint: StrPath | None = None,
    vocabulary: StrPath | None = None,
) -> ModelDirectory:
    """Tell what `source` is, and write it to the new `directory`."""
    check_is_free(directory)
    if is_checkpoint(source):
        return import_returnn(directory, config=config, checkpoint=source, vocabulary=vocabulary)
    if Path(source).is_file():
        return import_returnn(directory, config=source, checkpoint=checkpoint, vocabulary=vocabulary)
    raise HighbeamError(f"{source}: expected a RETURNN config, or a RETURNN checkpoint such as net-model/network.080.")
