"""Typed options, whose mistakes are reported in one line."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from highbeam.errors import HighbeamError, suggest


class Options(BaseModel):
    """A group of options that takes no unknown ones."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError(f"expected a dict, not {given!r:.80}.")
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given:
            if name not in valid:
                raise ValueError(f"there is no option {name!r}. {suggest(name, valid)}")
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
        if first["type"] == "value_error":
            cause = str(first["ctx"]["error"])
        elif first["type"] == "missing":
            cause = "must be set."
        else:
            cause = f"{first['msg'].removeprefix('Input ')}, not {first['input']!r:.80}."
        place = ".".join(map(str, first["loc"]))
        raise HighbeamError(f"{place}: {cause}" if place else cause)


def by_class(given: Any, classes: Mapping[str, type[Options]]) -> Any:
    """The options that `"name"` or `{"class": "name", ...}` stands for."""
    options = {"class": given} if isinstance(given, str) else given
    if not isinstance(options, Mapping) or "class" not in options:
        raise ValueError(f"expected a dict such as {{'class': {next(iter(classes))!r}}}, not {given!r:.80}.")
    name = str(options["class"]).lower()
    if name not in classes:
        raise ValueError(f"there is no class {options['class']!r}. {suggest(name, classes)}")
    return classes[name].parse({key: value for key, value in options.items() if key != "class"})
