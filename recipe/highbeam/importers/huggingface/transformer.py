"""The layers that Whisper and T5 share. Each layer's dict carries its parameters until `separate` takes them out."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from highbeam.data.front_end import FrontEnd
from highbeam.data.vocabulary import Vocabulary
from highbeam.dims import Dim, FeatureDim
from highbeam.errors import HighbeamError, suggest
from highbeam.importers.huggingface.files import Settings, Weights

log = logging.getLogger(__name__)

Layer = dict[str, Any]
Layers = dict[str, Layer]

PARAMETERS = "#parameters"
EMBEDDING = "/embedding"  # where the layers that share the label embedding keep it
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_exact", "gelu_new": "gelu", "silu": "silu", "swish": "silu"}
_UNSUPPORTED_IN_SEARCH = {"do_sample": False, "no_repeat_ngram_size": 0, "repetition_penalty": 1, "bad_words_ids": []}


class Converted(NamedTuple):
    settings: dict[str, Any]  # of the config, with the parameters still in its network
    target_vocabulary: Vocabulary
    front_end: FrontEnd


@dataclass(frozen=True)
class Stack:
    """Builds the blocks of an encoder or a decoder, which normalise before each part and add its result."""

    weights: Weights
    heads: int
    norm_class: str
    epsilon: float
    projections: tuple[str, str, str, str]  # the modules for an attention's queries, keys, values and result
    energy_factor: float
    dropout: float
    attention_dropout: float
    self_attention_options: Mapping[str, Any] = field(default_factory=dict)

    def linear(self, source: str, module: str, **options: Any) -> Layer:
        parameters = {"W": self.weights[f"{module}.weight"].T}
        if f"{module}.bias" in self.weights:
            parameters["b"] = self.weights[f"{module}.bias"]
        shape = {"n_out": parameters["W"].shape[1], "with_bias": "b" in parameters}
        return {"class": "linear", "from": source, **shape, **options, PARAMETERS: parameters}

    def norm(self, source: str, module: str) -> Layer:
        parameters = {"scale": self.weights[f"{module}.weight"]}
        if self.norm_class == "layer_norm":
            parameters["bias"] = self.weights[f"{module}.bias"]
        return {"class": self.norm_class, "from": source, "epsilon": self.epsilon, PARAMETERS: parameters}

    def block(self, source: str, parts: Mapping[str, tuple[str, Layers]]) -> Layer:
        """Each part is the module that normalises its input, and layers from `data` to `output`."""
        layers, stream = {}, "data"
        for index, (name, (norm, part)) in enumerate(parts.items(), 1):
            total = "output" if index == len(parts) else f"after_{name}"
            layers[f"{name}_norm"] = self.norm(stream, norm)
            layers[name] = {"class": "subnetwork", "from": f"{name}_norm", "subnetwork": part}
            if self.dropout:
                layers[f"{name}_dropout"] = {"class": "dropout", "from": name, **dropout(self.dropout)}
            layers[total] = add(stream, list(layers)[-1])
            stream = total
        return {"class": "subnetwork", "from": source, "subnetwork": layers}

    def self_attention(self, module: str) -> Layers:
        *inputs, result = (f"{module}.{name}" for name in self.projections)
        projections = [self.linear("data", name)[PARAMETERS] for name in inputs]
        size = projections[0]["W"].shape[1]
        parameters = {"QKV": self._by_head([each["W"] for each in projections])}
        if any("b" in each for each in projections):
            zeros = np.zeros(size, np.float32)
            parameters["QKV_bias"] = self._by_head([each.get("b", zeros) for each in projections])
        attention = {
            "class": "self_attention",
            "from": "data",
            "num_heads": self.heads,
            "total_key_dim": size,
            "n_out": size,
            "with_bias": "QKV_bias" in parameters,
            "energy_factor": self.energy_factor,
            **({"attention_dropout": self.attention_dropout} if self.attention_dropout else {}),
            **self.self_attention_options,
            PARAMETERS: parameters,
        }
        return {"heads": attention, "output": self.linear("heads", result)}

    def cross_attention(self, module: str, time: Dim | str) -> Layers:
        """Keys and values depend on no step, so the loop computes them once, and shares them among hypotheses."""
        query, key, value, result = (f"{module}.{name}" for name in self.projections)
        heads = FeatureDim("heads", self.heads)
        features = FeatureDim("head", len(self.weights[f"{query}.weight"]) // self.heads)
        layers, encoder = {}, "base:base:base:encoder"
        for name, source, origin in (("query", "data", query), ("key", encoder, key), ("value", encoder, value)):
            layers[name] = self.linear(source, origin)
            layers[f"{name}_heads"] = {"class": "split_dims", "from": name, "axis": "F", "dims": (heads, features)}
        for name in ("key", "value"):  # With the heads first, no step has to transpose them.
            layers[f"{name}s"] = {"class": "swap_axes", "from": f"{name}_heads", "axis1": time, "axis2": heads}
        layers["energy"] = {"class": "dot", "from": ["query_heads", "keys"], "reduce": features}
        layers["weights"] = {
            "class": "softmax_over_spatial",
            "from": "energy",
            "axis": time,
            "energy_factor": self.energy_factor,
        }
        if self.attention_dropout:
            layers["kept"] = {"class": "dropout", "from": "weights", **dropout(self.attention_dropout)}
        layers["heads"] = {"class": "dot", "from": [list(layers)[-1], "values"], "reduce": time}
        layers["context"] = {"class": "merge_dims", "from": "heads", "axes": (heads, features)}
        return layers | {"output": self.linear("context", result)}

    def _by_head(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Join the columns so that each head's query, key and value lie side by side."""
        rows = arrays[0].shape[:-1]
        return np.concatenate([x.reshape(*rows, self.heads, -1) for x in arrays], -1).reshape(*rows, -1)


def add(*sources: str) -> Layer:
    return {"class": "combine", "kind": "add", "from": list(sources)}


def dropout(rate: float) -> Layer:
    return {"dropout": rate, "dropout_noise_shape": {"*": None}} if rate else {}


def activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise HighbeamError(f"The activation {name!r} is not supported. {suggest(name, _ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def embed(source: str, table: np.ndarray) -> Layer:
    options = {"n_out": table.shape[1], "with_bias": False, "name_scope": EMBEDDING}
    return {"class": "linear", "from": source, **options, PARAMETERS: {"W": table}}


def choose(source: str, table: np.ndarray, head: np.ndarray, start: int, end: int, beam_size: int) -> Layers:
    """The end of a decoder's step. A `head` that equals the embedding `table` shares its parameter."""
    options = {"with_bias": False, "use_transposed_weights": True}
    storage = {"name_scope": EMBEDDING} if np.array_equal(head, table) else {PARAMETERS: {"W": head}}
    choice = {"target": "classes", "beam_size": beam_size, "initial_output": start}
    return {
        "output_prob": {"class": "softmax", "from": source, "target": "classes", "loss": "ce", **options, **storage},
        "output": {"class": "choice", "from": "output_prob", **choice},
        "end": {"class": "compare", "from": "output", "value": end},
    }


def warn_of_unsupported(generation: Settings) -> None:
    for name, neutral in _UNSUPPORTED_IN_SEARCH.items():
        if generation.get(name) not in (None, neutral):
            log.warning("%s sets %s=%r, which the search does not apply.", generation.path, name, generation[name])


def separate(layers: Layers, prefix: str = "") -> dict[str, np.ndarray]:
    """Take the parameters out of a network dict, and return them by path."""
    found: dict[str, np.ndarray] = {}
    for name, layer in layers.items():
        path = layer["name_scope"].removeprefix("/") if "name_scope" in layer else prefix + name
        found |= {f"{path}/{own}": array for own, array in layer.pop(PARAMETERS, {}).items()}
        found |= separate(layer.get("subnetwork", {}), f"{path}/") | separate(layer.get("unit", {}), f"{path}/rec/")
    return found
