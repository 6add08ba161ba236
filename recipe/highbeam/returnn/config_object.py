"""The object that a RETURNN config knows as `config`."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from typing import Any


class ConfigObject:
    """Typed access to the config's own globals, under RETURNN's method names."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.typed_dict = namespace

    def has(self, key: str) -> builtins.bool:
        return key in self.typed_dict

    is_typed = has

    def set(self, key: str, value: Any) -> None:
        self.typed_dict[key] = value

    def update(self, values: Mapping[str, Any]) -> None:
        self.typed_dict.update(values)

    def typed_value(self, key: str, default: Any = None) -> Any:
        return self.typed_dict.get(key, default)

    opt_typed_value = bool_or_other = typed_value

    def value(self, key: str, default: Any) -> Any:
        """The setting as text, with commas between the items of a list."""
        return default if self.typed_value(key) is None else ",".join(map(str, self.list(key)))

    def list(self, key: str, default: Any = None) -> builtins.list[Any]:
        value = self.typed_value(key)
        if value is None:
            return default or []
        return builtins.list(value) if isinstance(value, builtins.list | tuple) else [value]

    int_list = float_list = list

    def is_true(self, key: str, default: builtins.bool = False) -> builtins.bool:
        return builtins.bool(self.typed_value(key, default))

    def bool(self, key: str, default: Any) -> Any:
        return self._converted(key, default, builtins.bool)

    def int(self, key: str, default: Any) -> Any:
        return self._converted(key, default, builtins.int)

    def float(self, key: str, default: Any) -> Any:
        return self._converted(key, default, builtins.float)

    def _converted(self, key: str, default: Any, kind: type) -> Any:
        value = self.typed_value(key, default)
        return None if value is None else kind(value)
