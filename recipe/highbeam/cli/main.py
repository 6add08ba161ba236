"""Entry point of `highbeam`."""

import importlib
import logging
import pkgutil
import sys

import typer

from highbeam.cli import commands
from highbeam.errors import HighbeamError


def main(arguments: list[str] | None = None) -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(help="Train, search and score sequence-to-sequence models.")(lambda: None)
    for module in pkgutil.iter_modules(commands.__path__):
        # A trailing underscore lets a module be named after a keyword, as `import_` is.
        function = getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
        app.command(module.name.rstrip("_"))(function)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("highbeam").setLevel(logging.INFO)
    try:
        app(arguments, prog_name="highbeam")
    except (HighbeamError, OSError) as error:
        sys.exit(f"error: {error}")
