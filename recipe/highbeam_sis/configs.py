"""Loading configs, which build the graph."""

import ast
import importlib
import inspect
import os
import traceback
from collections.abc import Coroutine
from typing import Any

from highbeam.errors import HighbeamError, suggest
from highbeam_sis.core import global_settings as gs

_waiting: list[Any] = []  # asyncio tasks of the async configs
_ROUNDS_TO_SETTLE = 100


def load_configs(names: list[str]) -> None:
    for name in names or [_default_config()]:
        try:
            _load(name)
        except HighbeamError as error:
            raise HighbeamError(f"{_place_in_config(error)}{error}") from None


def _default_config() -> str:
    if os.path.isfile(gs.CONFIG_FILE_DEFAULT):
        return gs.CONFIG_FILE_DEFAULT
    if not os.path.isdir("config"):
        raise HighbeamError(f"{os.getcwd()} has no config/ folder. `highbeam init DIR` makes an experiment directory.")
    return gs.CONFIG_FUNCTION_DEFAULT


def _load(name: str) -> None:
    """`config/x.py` calls py() if there is one, `config.x.f` calls f(), and `config/x.f(1, "b")` passes literals."""
    path, bracket, rest = name.partition("(")
    try:
        arguments = ast.literal_eval(f"[{rest.removesuffix(')')}]") if bracket else []
    except (ValueError, SyntaxError):
        raise HighbeamError(f"The arguments in {name} must be Python literals.") from None
    path = os.path.relpath(path)
    for folder in gs.IMPORT_PATHS:
        if folder.endswith("/"):
            path = path.removeprefix(folder)
    module_name, _, function_name = path.replace("/", ".").rpartition(".")
    module = _import(module_name, name)
    if not hasattr(module, function_name):
        if function_name == "py":
            return
        if name == gs.CONFIG_FUNCTION_DEFAULT:
            raise HighbeamError(f"There is no default config {name}(). Name one last, as in `sis status config/x.py`.")
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise HighbeamError(f"{module_name} has no function {function_name!r}. {suggest(function_name, functions)}")
    result = getattr(module, function_name)(*arguments)
    if inspect.iscoroutine(result):
        _start(result)


def _import(module_name: str, name: str) -> Any:
    try:
        if module_name and not module_name.startswith("."):
            return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
    if os.path.isfile(name):
        raise HighbeamError(f"{name} cannot be imported. Move it to config/, or add its folder to IMPORT_PATHS.")
    files = os.listdir("config") if os.path.isdir("config") else []
    known = [f"config/{file}" for file in files if file.endswith(".py") and not file.startswith("_")]
    raise HighbeamError(f"There is no config {name}. {suggest(name, known)}")


def _place_in_config(error: HighbeamError) -> str:
    folder = os.path.join(gs.BASE_DIR, "config")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    return f"{os.path.relpath(frames[-1].filename)}, line {frames[-1].lineno}: " if frames else ""


def _start(coroutine: Coroutine[Any, Any, Any]) -> None:
    import asyncio

    loop = _waiting[0].get_loop() if _waiting else asyncio.new_event_loop()
    _waiting.append(loop.create_task(coroutine))
    continue_async_configs()


def continue_async_configs() -> None:
    """Let async configs run until each has ended or awaits jobs."""
    if not _waiting:
        return
    import asyncio

    for _ in range(_ROUNDS_TO_SETTLE):
        _waiting[0].get_loop().run_until_complete(asyncio.sleep(0))
    for task in [task for task in _waiting if task.done()]:
        _waiting.remove(task)
        task.result()
