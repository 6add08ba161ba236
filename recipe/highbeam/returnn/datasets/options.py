"""Reading the options of one of RETURNN's classes, so that none is ignored by accident."""

from collections.abc import Callable, Mapping
from typing import Any

from highbeam.errors import HighbeamError, suggest

_REQUIRED = object()


class Options:
    def __init__(self, owner: str, values: Mapping[str, Any]) -> None:
        self.owner = owner
        self._values = values
        self._known: set[str] = set()

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self._known.add(name)
        if name not in self._values and default is _REQUIRED:
            raise HighbeamError(f"{self.owner} needs the option {name!r}.")
        return self._values.get(name, default)

    def file(self, name: str, default: Any = _REQUIRED) -> Any:
        """A path, which configs often give as a function so that it is fetched late."""
        value = self.get(name, default)
        return value() if callable(value) else value

    def text_function(self, name: str) -> Callable[[str], str]:
        function = self.get(name, None) or str
        if not callable(function):
            raise HighbeamError(f"{self.owner}: {name}={function!r} is not supported. Give a function of the text.")
        return function

    def ignore(self, *names: str) -> None:
        """Accept options that concern only caching, logging or estimates."""
        self._known.update(names)

    def finish(self, **neutral: Any) -> None:
        """Refuse each option that was not read, unless it is None or has the `neutral` value that does nothing."""
        for name, value in self._values.items():
            if name in self._known or value is None or (name in neutral and value == neutral[name]):
                continue
            hint = "" if name in neutral else f" {suggest(name, self._known)}"
            raise HighbeamError(f"{self.owner}: the option {name}={value!r} is not supported.{hint}")
