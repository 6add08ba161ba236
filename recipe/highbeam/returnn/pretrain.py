"""The `pretrain` setting: a network that grows over the first epochs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from highbeam.errors import HighbeamError, suggest

NetworkDict = dict[str, Any]

MOST_STAGES = 1000
_OPTIONS = ("construction_algo", "repetitions", "copy_param_mode", "copy_output_layer", "output_layers", "input_layers")


@dataclass(frozen=True)
class WrapEpochValue:
    """A layer option that depends on the epoch while pretraining lasts."""

    func: Callable[..., Any]


def with_epoch_values(value: Any, epoch: Callable[[], int]) -> Any:
    """A copy of a network dict in which each `WrapEpochValue` is replaced by its value."""
    if isinstance(value, WrapEpochValue):
        return value.func(epoch=epoch())
    if isinstance(value, dict):
        return {key: with_epoch_values(item, epoch) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_epoch_values(item, epoch) for item in value)
    return value


@dataclass(frozen=True)
class Pretraining:
    networks: Sequence[NetworkDict] = ()  # one for each epoch; the last stage is the full network
    copy_param_mode: str | None = None

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Pretraining:
        if not settings.get("pretrain"):
            return cls()
        options = _options(settings)
        stages = [*_smaller_stages(settings.get("network") or {}, options), settings.get("network") or {}]
        counts = _repetitions(options.get("repetitions") or 1, len(stages))
        networks = [
            stage for stage, count in zip(stages, counts, strict=True) for _ in range(stage.get("#repetition", count))
        ]
        return cls(networks, options.get("copy_param_mode"))


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    pretrain = settings["pretrain"]
    if not isinstance(pretrain, dict) and pretrain not in ("default", True):
        raise HighbeamError(f"'pretrain' must be a dict or \"default\", not {pretrain!r:.80}.")
    options = {name: settings[f"pretrain_{name}"] for name in (*_OPTIONS, "greedy") if f"pretrain_{name}" in settings}
    options.update(pretrain if isinstance(pretrain, dict) else {})
    for name, value in options.items():
        if name not in _OPTIONS and value:
            raise HighbeamError(f"The 'pretrain' option {name!r} is not supported. {suggest(name, _OPTIONS)}")
    if options.get("copy_output_layer") in (False, "reset"):
        raise HighbeamError("The 'pretrain' option 'copy_output_layer' is not supported with False or \"reset\".")
    return options


def _smaller_stages(network: NetworkDict, options: Mapping[str, Any]) -> list[NetworkDict]:
    algorithm = options.get("construction_algo", "from_output")
    if callable(algorithm):
        return _custom_stages(network, algorithm)
    if algorithm == "from_output":
        return _peeled_stages(network, options.get("output_layers", ["output"]), options.get("input_layers", ["data"]))
    if algorithm == "no_network_modifications":
        return []
    raise HighbeamError(
        f"The 'pretrain' construction_algo {algorithm!r} is not supported."
        ' Give a function, "from_output" or "no_network_modifications".'
    )


def _custom_stages(network: NetworkDict, construct: Callable[..., NetworkDict | None]) -> list[NetworkDict]:
    stages: list[NetworkDict] = []
    while stage := construct(idx=len(stages), net_dict=copy.deepcopy(network)):
        stages.append(stage)
        if len(stages) > MOST_STAGES:
            raise HighbeamError(f"'pretrain' has over {MOST_STAGES} stages. Its function must return None at the end.")
    return stages


def _peeled_stages(network: NetworkDict, outputs: Sequence[str], inputs: Sequence[str]) -> list[NetworkDict]:
    """Take away the layers just below the outputs, again and again; smallest network first."""
    stages: list[NetworkDict] = []
    stage = dict(network)
    while below := {name for output in outputs for name in _sources(stage, output)} - set(inputs):
        kept = {name for output in outputs for name in _sources(stage, output)} - below
        sources = sorted(kept.union(*(_sources(stage, name) for name in below)))
        stage = {name: layer for name, layer in stage.items() if name not in below}
        stage.update({output: {**stage[output], "from": sources} for output in outputs})
        lost_weights = any(network[name].get("trainable", True) for name in below)
        if lost_weights and not set(sources) & set(inputs):
            stages.insert(0, stage)
    return stages


def _sources(network: NetworkDict, name: str) -> list[str]:
    if name not in network:
        raise HighbeamError(f"'pretrain' needs the layer {name!r}, which is missing. {suggest(name, network)}")
    sources = network[name].get("from", "data")
    return [sources] if isinstance(sources, str) else list(sources)


def _repetitions(given: int | list[int] | dict[Any, int], stages: int) -> list[int]:
    if isinstance(given, dict):
        counts = [given.get(index, given.get("default", 1)) for index in range(stages)]
        return [*counts[:-1], given.get("final", counts[-1])]
    counts = [given] if isinstance(given, int) else list(given)
    if len(counts) > stages:
        raise HighbeamError(f"'pretrain' has {stages} stages, but 'repetitions' lists {len(counts)}.")
    return counts + counts[-1:] * (stages - len(counts))
