"""Whisper: its network, its features and its prompt."""

from collections.abc import Mapping
from typing import Any

from highbeam.data.front_end import AudioFrontEnd
from highbeam.data.settings import AudioFeatures
from highbeam.data.vocabulary import Tokens
from highbeam.dims import Dim, FeatureDim, SpatialDim
from highbeam.errors import HighbeamError, suggest
from highbeam.importers.huggingface.files import ModelFiles, Settings, Weights
from highbeam.importers.huggingface.tokens import read_tokenizer
from highbeam.importers.huggingface.transformer import (
    PARAMETERS,
    Converted,
    Layer,
    Layers,
    Stack,
    activation,
    add,
    choose,
    dropout,
    embed,
    warn_of_unsupported,
)

_START, _TRANSLATE, _NO_TIMESTAMPS = "<|startoftranscript|>", "<|translate|>", "<|notimestamps|>"
_TASKS = ("transcribe", "translate")
_ENGLISH_ONLY_LABELS = 51864
_BEAM_SIZE = 5  # as in OpenAI's command
_STRIDE = 2
_SILENCE = -1.5  # the features of digital silence


def convert_whisper(files: ModelFiles, language: str | None, task: str | None, chunk: float | None) -> Converted:
    """Without a `language`, the network tells it from each input. `chunk` shortens the 30 seconds that it hears."""
    config, generation = files.config, files.generation
    warn_of_unsupported(generation)
    features = _features(files.features, config, chunk)
    tokens = read_tokenizer(files, config["vocab_size"])
    prompt = Prompt(tokens.labels, generation.get("is_multilingual", len(tokens.labels) != _ENGLISH_ONLY_LABELS))
    prefix = prompt.labels(language, task)

    weights = files.weights()
    end, beam_size = generation["eos_token_id"], generation.get("num_beams") or _BEAM_SIZE
    table = weights["model.decoder.embed_tokens.weight"]
    head = weights.get("proj_out.weight", table)
    detects = prompt.start in prefix
    decoder = prompt.detection() if detects else {}
    decoder["embedding"] = embed("label" if detects else "prev:output", table)
    time = SpatialDim("time", (features.chunk_frames or 0) // _STRIDE)
    decoder |= _decoder(config, weights, time) | choose("decoder", table, head, prompt.start, end, beam_size)
    loop = {"class": "rec", "from": [], "target": "classes", "max_seq_len": config["max_target_positions"] - 1}
    network = _encoder(config, weights, time) | {"output": loop | {"unit": decoder}}
    weights.check_all_used()

    settings = {
        "extern_data": {"data": {"dim": features.dim}, "classes": {"dim": len(table), "sparse": True}},
        "network": network,
        "search_options": {
            "prefix": prefix,
            "suppressed_labels": generation.get("suppress_tokens") or [],
            "suppressed_first_labels": generation.get("begin_suppress_tokens") or [],
        },
    }
    vocabulary = Tokens(*tokens[:2], " ", prefix, tokens.silent, plain_text=True, unknown=None, end_label=end)
    return Converted(settings, vocabulary, AudioFrontEnd(features))


class Prompt:
    """The labels between the start label and the text."""

    def __init__(self, labels: list[str], multilingual: bool) -> None:
        self._numbers, self._multilingual = {token: label for label, token in enumerate(labels)}, multilingual
        for token in (token for token in (_START, _TRANSLATE, _NO_TIMESTAMPS) if token not in self._numbers):
            raise HighbeamError(f"The tokenizer is not Whisper's: it lacks {token}.")
        self.start = self._numbers[_START]
        self._languages = {labels[label][2:-2]: label for label in range(self.start + 1, self._numbers[_TRANSLATE])}

    def labels(self, language: str | None, task: str | None) -> list[int]:
        """The start label stands for a language that is still to be detected."""
        languages, tasks = (self._languages, _TASKS) if self._multilingual else (["en"], _TASKS[:1])
        for what, given, valid in (("language", language, languages), ("task", task, tasks)):
            if given is not None and given not in valid:
                hint = f"Its codes are: {', '.join(valid)}." if what == "language" else suggest(given, valid)
                raise HighbeamError(f"This Whisper model has no {what} {given!r}. {hint}")
        chosen = [self._languages[language] if language else self.start, self._numbers[f"<|{task or _TASKS[0]}|>"]]
        return [*(chosen if self._multilingual else []), self._numbers[_NO_TIMESTAMPS]]

    def detection(self) -> Layers:
        """`label` is the last label, but in place of the start label the language that the last step liked best."""
        first, size = self.start + 1, len(self._numbers)
        span = {"slice_start": first, "slice_end": first + len(self._languages)}
        label = {"out_type": {"dim": size, "sparse": True, "dtype": "int32"}, "initial_output": self.start}
        return {
            "language_prob": {"class": "slice", "from": "output_prob", "axis": "F", **span},
            "language_index": {"class": "reduce", "from": "language_prob", "axis": "F", "mode": "argmax"},
            "language": {"class": "eval", "from": "language_index", "eval": f"source(0) + {first}", **label},
            "is_start": {"class": "compare", "from": "prev:output", "value": self.start},
            "label": {
                "class": "switch",
                "condition": "is_start",
                "true_from": "prev:language",
                "false_from": "prev:output",
            },
        }


def _features(settings: Mapping[str, Any], config: Settings, chunk: float | None) -> AudioFeatures:
    rate = settings.get("sampling_rate", 16000)
    window, step = settings.get("n_fft", 400) / rate, settings.get("hop_length", 160) / rate
    longest = config["max_source_positions"]
    frames = longest if chunk is None else round(chunk / step / _STRIDE)
    if not 1 <= frames <= longest:
        raise HighbeamError(
            f"The chunk must be from {_STRIDE * step:g} to {longest * _STRIDE * step:g} s, not {chunk}."
        )
    seconds = round(frames * _STRIDE * step, 6)
    return AudioFeatures("whisper", config["num_mel_bins"], rate, window=window, step=step, chunk=seconds)


def _encoder(config: Settings, weights: Weights, time: Dim) -> Layers:
    frames, model = time * _STRIDE, FeatureDim("model", config["d_model"])
    return {
        "chunk": {"class": "fixed_length", "from": "data", "out_spatial_dim": frames, "value": _SILENCE},
        "conv1": _convolution(weights, "chunk", "conv1", padding="same"),
        "padded": {"class": "pad", "from": "conv1", "axes": "T", "padding": (1, 0)},
        "conv2": _convolution(weights, "padded", "conv2", padding="valid", strides=_STRIDE, out_spatial_dims=[time]),
        "positions": {
            "class": "variable",
            "shape": (time, model),
            "trainable": False,
            PARAMETERS: {"positions": weights["model.encoder.embed_positions.weight"][: time.size]},
        },
        **_blocks(config, weights, "encoder", add("conv2", "positions"), time),
    }


def _convolution(weights: Weights, source: str, name: str, **options: Any) -> Layer:
    parameters = {"W": weights[f"model.encoder.{name}.weight"].T, "bias": weights[f"model.encoder.{name}.bias"]}
    shape = {"filter_size": parameters["W"].shape[:1], "n_out": len(parameters["bias"])}
    return {"class": "conv", "from": source, **shape, **options, "activation": "gelu_exact", PARAMETERS: parameters}


def _decoder(config: Settings, weights: Weights, time: Dim) -> Layers:
    table = weights["model.decoder.embed_positions.weight"]
    steps, model = SpatialDim("positions", len(table)), FeatureDim("model", config["d_model"])
    return {
        "positions": {"class": "variable", "shape": (steps, model), PARAMETERS: {"positions": table}},
        "fits": {"class": "compare", "from": ":i", "kind": "less", "value": len(table)},
        "step": {"class": "check", "from": ":i", "condition": "fits", "message": f"more than {len(table)} labels."},
        "position": {"class": "gather", "from": "positions", "axis": steps, "position": "step"},
        **_blocks(config, weights, "decoder", add("embedding", "position"), time),
    }


def _blocks(config: Settings, weights: Weights, side: str, first: Layer, time: Dim) -> Layers:
    """The layers from `first` to one named `side`."""
    heads, is_decoder = config[f"{side}_attention_heads"], side == "decoder"
    projections, factor = ("q_proj", "k_proj", "v_proj", "out_proj"), (config["d_model"] // heads) ** -0.5
    *rates, hidden_rate = (config.get(name, 0.0) for name in ("dropout", "attention_dropout", "activation_dropout"))
    options = {"attention_left_only": is_decoder}
    stack = Stack(weights, heads, "layer_norm", 1e-5, projections, factor, rates[0], rates[1], options)
    function = activation(config.get("activation_function", "gelu"))
    layers = {f"{side}_input": first}
    if stack.dropout:
        layers[f"{side}_dropout"] = {"class": "dropout", "from": f"{side}_input", **dropout(stack.dropout)}
    for index in range(config[f"{side}_layers"]):
        module = f"model.{side}.layers.{index}"
        parts = {"self_attention": (f"{module}.self_attn_layer_norm", stack.self_attention(f"{module}.self_attn"))}
        if is_decoder:
            attention = stack.cross_attention(f"{module}.encoder_attn", time)
            parts["cross_attention"] = f"{module}.encoder_attn_layer_norm", attention
        feed_forward = {
            "hidden": stack.linear("data", f"{module}.fc1", activation=function),
            "output": stack.linear("hidden", f"{module}.fc2", **dropout(hidden_rate)),
        }
        parts["feed_forward"] = f"{module}.final_layer_norm", feed_forward
        layers[f"{side}_{index}"] = stack.block(list(layers)[-1], parts)
    return layers | {side: stack.norm(list(layers)[-1], f"model.{side}.layer_norm")}
