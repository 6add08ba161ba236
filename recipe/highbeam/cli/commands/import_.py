from pathlib import Path
from typing import Annotated

import typer


def import_(
    source: Annotated[Path, typer.Argument(help="A RETURNN config, or a checkpoint such as net-model/network.080.")],
    directory: Annotated[Path, typer.Argument(help="The model directory to make.")],
    config: Annotated[
        Path | None, typer.Option(help="The checkpoint's config. Default: the only *.config in or above its folder.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="The config's checkpoint. Default: the one it loads, or the last it saved.")
    ] = None,
    vocabulary: Annotated[Path | None, typer.Option(help="The target labels. Default: the config's.")] = None,
) -> None:
    """Turn another toolkit's model into a model directory."""
    from highbeam.importers import import_model

    import_model(source, directory, config=config, checkpoint=checkpoint, vocabulary=vocabulary)
    typer.echo(f"Made {directory}.")
