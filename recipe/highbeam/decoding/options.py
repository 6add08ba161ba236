"""What to search and how, as a plain value."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from highbeam.search.options import SearchOptions


@dataclass(frozen=True, kw_only=True)
class Search:
    """The options of a search over a model directory. What is left at None follows the network's `choice` layer."""

    beam_size: int | None = None  # 1 is greedy search
    n_best: int = 1
    length_normalization: bool | None = None
    keep_attention: bool = False

    def __post_init__(self) -> None:
        SearchOptions(**{"beam_size": self.n_best, **self.library_options()})

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults. Hashing these lets new options leave old hashes alone."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def library_options(self) -> dict[str, Any]:
        """The options that the search library has under the same name."""
        names = {field.name for field in fields(SearchOptions)}
        return {"n_best": self.n_best} | {name: value for name, value in self.given().items() if name in names}

    def mapped(self, function: Callable[[Any], Any]) -> "Search":
        return replace(self, **{name: function(value) for name, value in self.given().items()})

    def describe(self) -> str:
        """A short name for a row of results."""
        return {None: "beam", 1: "greedy"}.get(self.beam_size, f"beam {self.beam_size}")
