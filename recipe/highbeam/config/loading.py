"""Running a config file."""

import ast
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from highbeam.config.failures import blaming
from highbeam.config.loaded import Config
from highbeam.errors import HighbeamError
from highbeam.files import StrPath, read_lines
from highbeam.returnn.dialect import furnish, is_returnn_file


def load_config(path: StrPath, task: str = "train", overrides: Mapping[str, Any] | None = None) -> Config:
    """Run a Python config file. `task` and `overrides` are visible while it runs, and win over what it assigns."""
    source = "\n".join(read_lines(path))
    if source.lstrip().startswith("{"):
        raise HighbeamError(
            f"{path}: this is JSON, but a config is a Python file with lines such as `network = {{...}}`."
        )
    file = Path(path).absolute()
    forced = {"task": task, **(overrides or {})}
    namespace = {**forced, "__file__": str(file), "__name__": "__config__"}
    # What a config prints must not end up among the results that a command writes to standard output.
    with blaming(file), contextlib.redirect_stdout(sys.stderr):
        tree = ast.parse(source, file)
        returnn = furnish(namespace, source) if is_returnn_file(source, tree, forced) else None
        exec(compile(tree, file, "exec", dont_inherit=True), namespace)
    # A generated file lists the names that only its callbacks use, lest a constant be taken for a setting.
    helpers = {"config", *namespace.get("__helpers__", ())}
    namespace.update({name: value for name, value in forced.items() if name not in helpers})
    settings = {name: value for name, value in namespace.items() if name not in helpers and not name.startswith("__")}
    return Config(file, settings | forced, returnn)
