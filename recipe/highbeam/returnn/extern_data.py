"""RETURNN's ways of declaring inputs and targets."""

from collections.abc import Mapping
from typing import Any

from highbeam.errors import HighbeamError


def extern_data_of(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`extern_data` with a dict for each key, from that setting or from the older `num_inputs` and `num_outputs`."""
    declared = settings.get("extern_data") or _from_sizes(settings)
    if not isinstance(declared, Mapping):
        raise HighbeamError(f"'extern_data' must be a dict such as {{'data': {{'dim': 40}}}}, not {declared!r:.80}.")
    return {key: _options(key, entry) for key, entry in declared.items()}


def _from_sizes(settings: Mapping[str, Any]) -> dict[str, Any]:
    outputs = settings.get("num_outputs")
    if not outputs:
        raise HighbeamError("'extern_data' is not set. Declare the inputs and targets, such as {'data': {'dim': 40}}.")
    sizes = dict(outputs) if isinstance(outputs, Mapping) else {settings.get("target", "classes"): outputs}
    if settings.get("num_inputs"):
        rank = 1 if settings.get("sparse_input") else 2
        sizes.setdefault(settings.get("default_input", "data"), (settings["num_inputs"], rank))
    return sizes


def _options(key: str, entry: Any) -> dict[str, Any]:
    match entry:
        case Mapping():
            return dict(entry)
        case int():
            return _options(key, (entry, 2 if key == "data" else 1))
        case (size, 1):
            return {"dim": size, "sparse": True}
        case (size, 2):
            return {"dim": size}
        case (size, int(rank)) if rank > 2:
            return {"dim": size, "shape": (*[None] * (rank - 1), size)}
    raise HighbeamError(f"The data key {key!r} must be declared as a dict or as (size, rank), not {entry!r:.80}.")
