"""Search over any model that is written as a `Decoder`: pure functions with static shapes, for XLA.

Names load on first use, so that a job graph can check `SearchOptions` without importing TensorFlow.
"""

import importlib
from typing import Any

_EXPORTS = {
    "beam": ("beam_search", "greedy_search"),
    "decoder": ("Decoder", "Outcome", "Pinned", "Proposal", "Step"),
    "options": ("SearchOptions",),
    "pruning": ("Choice", "prune", "reorder"),
    "results": ("Hypothesis", "SearchResult", "Trellis", "hypotheses"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
