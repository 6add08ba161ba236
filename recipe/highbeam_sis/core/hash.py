"""Sisyphus's encoding of values as bytes, from which job ids come. Any change here would rename users' jobs."""

import enum
import hashlib
import pathlib
import string
import types
from typing import Any

from highbeam.errors import HighbeamError

SCALARS = frozenset({int, float, bool, str, complex})
_CONTAINERS = (list, tuple, set, frozenset, dict)
_LONGEST_ENCODING = 4096
_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase


class UnhashableError(HighbeamError, TypeError):
    """A value that has no encoding which is the same in every run."""


def short_hash(obj: Any, length: int = 12, chars: str = _DIGITS) -> str:
    number = int.from_bytes(hashlib.sha256(sis_hash_helper(obj)).digest(), "big")
    digits = []
    for _ in range(length):
        number, digit = divmod(number, len(chars))
        digits.append(chars[digit])
    return "".join(digits)


def sis_hash_helper(obj: Any) -> bytes:
    kind = type(obj)
    if kind in SCALARS:
        parts = [repr(obj).encode()]
    elif kind is tuple or kind is list:
        parts = [sis_hash_helper(item) for item in obj]
    elif obj is None:
        parts = []
    elif isinstance(obj, dict):
        parts = sorted(map(sis_hash_helper, obj.items()))
    elif kind is set or kind is frozenset:
        parts = sorted(map(sis_hash_helper, obj))
    elif isinstance(obj, bytes):
        parts = [obj]
    elif isinstance(obj, (types.FunctionType, type)):
        if obj.__name__ == "<lambda>" or obj.__module__ == "__main__":
            raise UnhashableError(f"Cannot hash {obj!r}: define it with a name, in a module that can be imported.")
        parts = [sis_hash_helper(get_object_state(obj))]
    elif hasattr(obj, "_sis_hash"):
        return obj._sis_hash()
    else:
        parts = [sis_hash_helper(get_object_state(obj))]
    name = "EnumMeta" if kind is enum.EnumType else kind.__qualname__
    encoding = b"(%b)" % b", ".join([name.encode(), *parts])
    return encoding if len(encoding) <= _LONGEST_ENCODING else hashlib.sha256(encoding).digest()


def get_object_state(obj: Any) -> Any:
    """The plain values that stand for an object in hashes, and in the search for a job's inputs."""
    if obj is None or type(obj) in SCALARS or type(obj) in _CONTAINERS:
        return obj
    if isinstance(obj, (types.FunctionType, type)):
        return obj.__module__, obj.__qualname__
    if isinstance(obj, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return obj.__qualname__
    if isinstance(obj, types.ModuleType):
        return obj.__name__
    if isinstance(obj, pathlib.PurePath):
        return str(obj)
    new_arguments = getattr(obj, "__getnewargs_ex__", None) or getattr(obj, "__getnewargs__", None)
    state = _declared_state(obj)
    if new_arguments:
        return new_arguments(), None if state is _OPAQUE else state
    if state is _OPAQUE or isinstance(obj, _CONTAINERS):
        raise UnhashableError(
            f"Cannot hash a value of type {type(obj).__qualname__}: its content is hidden. "
            "Pass plain values such as lists and dicts, or give the class a _sis_hash method."
        )
    return state


_OPAQUE = object()


def _declared_state(obj: Any) -> Any:
    if hasattr(obj, "__sis_state__"):
        return obj.__sis_state__()
    if type(obj).__getstate__ is not object.__getstate__:
        return obj.__getstate__()
    members = _members(obj)
    if isinstance(obj, enum.Enum):
        members.pop("_sort_order_", None)
    return members if members or hasattr(obj, "__dict__") or hasattr(obj, "__slots__") else _OPAQUE


def _members(obj: Any) -> dict[str, Any]:
    if isinstance(obj, types.MethodType):
        return {**vars(obj), "__self__": obj.__self__, "__func__": obj.__func__}
    if isinstance(obj, (types.BuiltinMethodType, types.MethodWrapperType)):
        return {"__self__": obj.__self__, "__name__": obj.__name__}
    # Slots, and the fields of classes written in C, are member descriptors.
    fields = [
        name
        for base in type(obj).__mro__[:-1]
        for name, value in vars(base).items()
        if type(value) is types.MemberDescriptorType and not name.startswith("__")
    ]
    filled = {name: getattr(obj, name) for name in (*getattr(obj, "__slots__", ()), *fields) if hasattr(obj, name)}
    return {**getattr(obj, "__dict__", {}), **filled}
