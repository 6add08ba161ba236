"""Which function converts which operator."""

from collections.abc import Callable
from typing import Any, TypeVar

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Register a function for all overloads of these operators.

    It gets the builder, the operator's first argument, and those others that it asks for by their names in the
    operator's schema. Tensors are `Value`s, or PyTorch tensors if they are known before any input; a first argument
    that is annotated as `Value` always is one. It returns a `Value` or several, with None for a result that it cannot
    give, and raises `HighbeamError` with a phrase that says what it cannot convert.
    """

    def register(function: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, function))
        return function

    return register
