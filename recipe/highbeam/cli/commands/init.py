import shutil
from pathlib import Path
from typing import Annotated

import typer

import highbeam
from highbeam.errors import HighbeamError

_TEMPLATE = Path(highbeam.__file__).with_name("new-experiment")


def init(directory: Annotated[Path, typer.Argument(help="Created if it is missing.")]) -> None:
    """Make a new experiment directory with settings.py and config/."""
    for entry in _TEMPLATE.iterdir():
        if entry.name != "__pycache__" and (directory / entry.name).exists():
            raise HighbeamError(f"{directory / entry.name} exists already, so nothing was written.")
    shutil.copytree(_TEMPLATE, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    typer.echo(f"Made {directory}. Run the default experiment there with: sis manager -r")
