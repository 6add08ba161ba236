"""A RETURNN config and one of its checkpoints as a model directory."""

from __future__ import annotations

import glob
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from highbeam.config import Config, ExperimentConfig, load_config
from highbeam.data.front_end import FrontEnd, TextFrontEnd
from highbeam.data.vocabulary import Vocabulary
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath
from highbeam.model_directory import ModelDirectory, preloaded_for_search, write_model_directory
from highbeam.returnn.checkpoints import as_parameters, checkpoint_epoch, checkpoint_prefix, read_checkpoint, scope_name
from highbeam.returnn.datasets import returnn_front_end, returnn_target_vocabulary, returnn_vocabulary

if TYPE_CHECKING:
    from highbeam.network.templates import Templates

log = logging.getLogger(__name__)

_DECODING_SETTINGS = (
    "behavior_version",
    "tensorflow_api",
    "default_input",
    "target",
    "search_output_layer",
    "search_options",
)
_SETTINGS_THAT_MUST_BE_OFF = ("window", "context_window", "rec_use_global_rec_step_offset")
_DATASETS = ("search_data", "dev", "eval", "train")
_LOOK_UP = r"""(?:config(?:\(\))?\.\w+|typed_value|typed_dict(?:\.get)?)[(\[]\\*['"](\w+)"""


def import_returnn(
    directory: StrPath, *, config: StrPath | None, checkpoint: StrPath | None, vocabulary: StrPath | None = None
) -> ModelDirectory:
    """Either of `config` and `checkpoint` may be left out if the other leads to it."""
    loaded = load_config(config or _config_near(Path(checkpoint or "")), "search", {"use_tensorflow": True})
    checkpoint = checkpoint_prefix(checkpoint or _checkpoint_of(loaded))
    log.info("Importing %s with %s", checkpoint, loaded.path)
    for name in _SETTINGS_THAT_MUST_BE_OFF:
        if loaded.get(name) and repr(loaded[name]) != "1":
            raise HighbeamError(f"{loaded.path}: {name} = {loaded[name]!r} is not supported.")

    stored, epoch = read_checkpoint(checkpoint), checkpoint_epoch(checkpoint)
    templates = loaded.templates(epoch)
    shapes = {path: parameter.shape for path, parameter in templates.parameters.items()}
    weights = as_parameters(stored, shapes) | preloaded_for_search(loaded, epoch)
    _check_weights(weights, templates, f"{checkpoint} does not fit {loaded.path}")

    labels, front_end = _target_vocabulary(loaded, vocabulary), _front_end(loaded)
    _check_sizes(loaded, templates, labels, front_end)
    if labels is None:
        log.warning("The config names no vocabulary, so the model gives label numbers. Name one with --vocabulary.")
    if front_end is None:
        log.warning("The config's datasets hold finished features, so the model cannot read audio or text files.")
    return write_model_directory(
        directory, config=standalone(loaded, epoch), weights=weights, target_vocabulary=labels, front_end=front_end
    )


def standalone(config: Config, epoch: int | None) -> ExperimentConfig:
    """What decoding needs of a config, without its datasets, its site's commands and its other epochs' networks."""
    extern_data = {
        key: {name: value for name, value in options.items() if name != "vocab"}
        for key, options in config.extern_data.items()
    }
    result = ExperimentConfig(
        {
            "use_tensorflow": True,
            **{name: config[name] for name in _DECODING_SETTINGS if name in config},
            "extern_data": extern_data,
            "network": config.network(epoch),
        }
    )
    # Callbacks reach the config's functions and values by name, as in `config.typed_value("transform")`.
    while named := (set(re.findall(_LOOK_UP, result.render())) & config.keys()) - {"task", *result.settings}:
        result = result.updated({name: config[name] for name in sorted(named)})
    return result


def _config_near(checkpoint: Path) -> Path:
    folder = checkpoint.absolute().parent
    found = [*folder.glob("*.config"), *folder.parent.glob("*.config")]
    if len(found) != 1:
        raise HighbeamError(f"{checkpoint}: name its config with --config. {len(found)} lie in or above its folder.")
    return found[0]


def _checkpoint_of(config: Config) -> Path:
    """The one that the config loads, or else the last one that it saved."""
    if config.get("load"):
        return Path(config["load"])
    saved = glob.glob(f"{glob.escape(config['model'])}.*[0-9].index") if config.get("model") else []
    if not saved:
        raise HighbeamError(f"{config.path}: no checkpoint lies where its 'model' says. Name one with --checkpoint.")
    wanted = config.get("load_epoch")
    return Path(max(saved, key=lambda path: (checkpoint_epoch(path) == wanted, checkpoint_epoch(path) or 0)))


def _check_weights(weights: Mapping[str, np.ndarray], templates: Templates, problem: str) -> None:
    for path, parameter in templates.parameters.items():
        if path not in weights:
            raise HighbeamError(f"{problem}: it lacks {path!r}. {suggest(path, weights.keys() - templates.parameters)}")
        if weights[path].shape != parameter.shape:
            raise HighbeamError(f"{problem}: its {path!r} has the shape {weights[path].shape}, not {parameter.shape}.")
    # A variable that a layer had in training and lacks here, such as a bias, would change the numbers unnoticed.
    layers = {scope_name(path.rpartition("/")[0]) for path in templates.parameters}
    for name in sorted(weights.keys() - templates.parameters.keys()):
        if name.rpartition("/")[0].removesuffix("/batch_norm") in layers:
            raise HighbeamError(f"{problem}: it has {name!r}, for which the layer has no use.")


def _dataset(config: Config) -> Any:
    return next(filter(None, [*map(config.get, _DATASETS), *(config.get("eval_datasets") or {}).values()]), None)


def _target_vocabulary(config: Config, file: StrPath | None) -> Vocabulary | None:
    target, dataset = config.get("target") or "classes", _dataset(config)
    options = {"vocab_file": file, "unknown_label": None} if file else config.extern_data.get(target, {}).get("vocab")
    if isinstance(dataset, Mapping) and dataset.get("class") == "ExternSprintDataset":
        options = options or dataset.get("bpe") or dataset.get("orth_vocab")
    if options:
        return returnn_vocabulary(options)
    return returnn_target_vocabulary(dataset, target) if dataset else None


def _front_end(config: Config) -> FrontEnd | None:
    dataset = _dataset(config)
    return returnn_front_end(dataset, config.get("default_input") or "data") if dataset else None


def _check_sizes(config: Config, templates: Templates, labels: Vocabulary | None, front_end: FrontEnd | None) -> None:
    graph = templates.plan.graph
    sizes = {graph.default_target: ("vocabulary", labels.size)} if labels else {}
    if front_end:
        size = front_end.vocabulary.size if isinstance(front_end, TextFrontEnd) else front_end.features.dim
        sizes[graph.default_input] = ("dataset", size)
    for key, (origin, size) in sizes.items():
        declared = graph.inputs[key].labels if key in graph.inputs else None
        if declared and declared.size != size:
            raise HighbeamError(
                f"{config.path}: {key!r} is declared with size {declared.size}, but its {origin} has {size}."
            )
