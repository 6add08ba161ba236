"""The values that a generated config may hold, as plain data that needs none of the user's modules to be unpickled."""

import ast
import dataclasses
import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

from highbeam.config.callbacks import Callback, is_users_code, lift
from highbeam.config.syntax import meaning
from highbeam.dims import Dim
from highbeam.errors import HighbeamError

MOST_NESTING = 100
_SCALARS = (type(None), bool, int, float, str, bytes)
_COLLECTIONS = (list, tuple, set, frozenset)


@dataclass(frozen=True)
class Imported:
    """A library's module, or something at its top level."""

    module: str
    name: str | None = None


@dataclass(frozen=True)
class Call:
    """An object, as the call that makes it again."""

    function: Imported | Callback
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def is_delayed(value: Any) -> bool:
    """Whether this is a Sisyphus path, variable or expression of them, which is known only once its job has run."""
    return any(base.__name__ == "DelayedBase" for base in type(value).__mro__)


def frozen(value: Any, place: str, ancestors: tuple[Any, ...] = ()) -> Any:
    """A plain copy of `value`. `place` says where it is, for errors."""
    if type(value) in _SCALARS or isinstance(value, Dim | Callback | Imported | Call) or is_delayed(value):
        return value
    if any(value is ancestor for ancestor in ancestors):
        raise HighbeamError(f"{place} contains itself, or is a function that calls itself by way of another one.")
    if len(ancestors) >= MOST_NESTING:
        raise HighbeamError(f"{place:.80}... is nested more than {MOST_NESTING} levels deep.")

    def inner(item: Any, step: str) -> Any:
        return frozen(item, place + step, (*ancestors, value))

    if isinstance(value, Mapping):
        return {inner(key, " (a key)"): inner(item, f"[{key!r}]") for key, item in value.items()}
    if type(value) in _COLLECTIONS:
        return type(value)(inner(item, f"[{index}]") for index, item in enumerate(value))
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return inner(value.item(), "")
    if recipe := _recipe(value):
        function, arguments, keywords = recipe
        return Call(inner(function, ""), inner(arguments, ""), inner(keywords, ""))
    try:
        if isinstance(value, MethodType) or not is_users_code(value):
            return _imported(value)
        callback = lift(value)
    except HighbeamError as error:
        raise HighbeamError(f"{place} cannot be written to a config file: {error}") from None
    references = {name: inner(item, f" > {name}") for name, item in callback.references.items()}
    return dataclasses.replace(callback, references=references)


def _recipe(value: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """The function, arguments and keywords that make `value`, for the kinds of object where those are known."""
    if isinstance(value, functools.partial):
        return functools.partial, (value.func, *value.args), value.keywords
    if isinstance(value, PurePath):
        return Path, (str(value),), {}
    if isinstance(value, range | slice):
        return type(value), (value.start, value.stop, value.step), {}
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace, (), vars(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return type(value), (), value._asdict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return (
            type(value),
            (),
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init},
        )
    if (type(value).__module__, type(value).__name__) == ("numpy", "ndarray"):
        return Imported("numpy", "array"), (value.tolist(),), {"dtype": value.dtype.name}
    return None


def _imported(value: Any) -> Imported:
    if isinstance(value, ModuleType):
        return Imported(value.__name__)
    name = getattr(value, "__name__", None) or getattr(value, "_name", "")
    parts = (getattr(value, "__module__", None) or type(value).__module__).split(".")
    if parts[:2] == ["highbeam", "returnn"]:  # files must not depend on where the adapter keeps RETURNN's names
        return Imported("returnn", name)
    # The shortest path is the public one, which stays when a library moves its files.
    for length in range(1, len(parts) + 1):
        module = ".".join(parts[:length])
        if getattr(sys.modules.get(module), name, None) is value:
            return Imported(module, name)
    raise HighbeamError(
        f"it is a {type(value).__name__}. Use numbers, strings, containers, dims, dataclasses, functions or paths."
    )


def hashed_form(value: Any) -> Any:
    """What decides the hash of a frozen value: built-in containers and scalars, and Sisyphus's own objects.

    Stored hashes depend on this spelling. Each kind has a tag of bytes, so that none can pass for a plain tuple.
    """
    match value:
        case Dim():
            return b"dim", repr(value)
        case Callback():
            return b"code", meaning(ast.parse(value.source).body), hashed_form(value.references)
        case Imported():
            return b"import", value.module, value.name
        case Call():
            return b"call", *hashed_form((value.function, value.arguments, value.keywords))
        case dict():
            return {hashed_form(key): hashed_form(item) for key, item in value.items()}
    return type(value)(map(hashed_form, value)) if type(value) in _COLLECTIONS else value
