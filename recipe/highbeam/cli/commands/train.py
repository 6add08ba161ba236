"""`highbeam train`"""

from pathlib import Path
from typing import Annotated

import typer


def train(
    config: Annotated[Path, typer.Argument(help="A config file with a network, data and training options.")],
    model: Annotated[Path | None, typer.Option(help="Write checkpoints as MODEL.001, MODEL.002, ...")] = None,
    num_epochs: Annotated[int | None, typer.Option(help="Train up to this epoch.")] = None,
) -> None:
    """Train a network, or go on from its newest checkpoint. The options replace the config's."""
    from highbeam.config import load_config

    given = {"model": model and str(model), "num_epochs": num_epochs}
    loaded = load_config(config, overrides={name: value for name, value in given.items() if value is not None})

    from highbeam.training import trainer

    trainer.train(loaded)
