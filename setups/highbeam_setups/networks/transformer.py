"""Transformers with layer norm before each block."""

from dataclasses import dataclass

from highbeam import Dim, FeatureDim
from highbeam_setups.networks.parts import Layer, Layers, dropout, label_choice, label_softmax, linear


@dataclass(frozen=True)
class Blocks:
    """The sizes of a stack, and its residual blocks. Each block's layers end in one called `name`."""

    size: int = 256
    heads: int = 4
    hidden: int = 1024
    dropout: float = 0.1

    def residual(self, name: str, source: str, layers: Layers, scale: float = 1.0) -> Layers:
        """`source` plus the last of `layers`, which read `<name>_norm`."""
        last: Layer = {"class": "copy"} if scale == 1 else {"class": "activation", "activation": f"{scale}*identity"}
        return {
            f"{name}_norm": {"class": "layer_norm", "from": source},
            **layers,
            f"{name}_drop": {**last, "from": list(layers)[-1], **dropout(self.dropout)},
            name: {"class": "combine", "kind": "add", "from": [source, f"{name}_drop"]},
        }

    def feed_forward(self, name: str, source: str, activation: str = "relu", scale: float = 1.0) -> Layers:
        layers = {
            f"{name}_in": linear(f"{name}_norm", self.hidden, activation),
            f"{name}_out": linear(f"{name}_in", self.size, **dropout(self.dropout)),
        }
        return self.residual(name, source, layers, scale)

    def self_attention(self, name: str, source: str, *, causal: bool = False, relative: bool = False) -> Layers:
        attention = {"class": "self_attention", "from": f"{name}_norm", "n_out": self.size, "num_heads": self.heads}
        attention |= {"total_key_dim": self.size, "attention_left_only": causal}
        layers: Layers = {}
        if relative:
            encoding = {"class": "relative_positional_encoding", "n_out": self.size // self.heads}
            layers[f"{name}_shift"] = {**encoding, "from": f"{name}_norm"}
            attention["key_shift"] = f"{name}_shift"
        layers |= {f"{name}_heads": attention, f"{name}_out": linear(f"{name}_heads", self.size, with_bias=False)}
        return self.residual(name, source, layers)

    def memory(self, name: str) -> Layers:
        """Outside the loop: the encoder's keys and values for the `cross_attention` of this name."""
        return {**self._by_head(f"{name}_keys", "encoder"), **self._by_head(f"{name}_values", "encoder")}

    def cross_attention(self, name: str, source: str) -> Layers:
        _, features = self._head_dims
        layers = {
            **self._by_head(f"{name}_query", f"{name}_norm"),
            f"{name}_energy": {"class": "dot", "from": [f"{name}_query", f"base:{name}_keys"], "reduce": features},
            f"{name}_weights": {
                "class": "softmax_over_spatial",
                "from": f"{name}_energy",
                "energy_factor": (self.size // self.heads) ** -0.5,
            },
            f"{name}_heads": {
                "class": "generic_attention",
                "weights": f"{name}_weights",
                "base": f"base:{name}_values",
            },
            f"{name}_merged": {"class": "merge_dims", "from": f"{name}_heads", "axes": self._head_dims},
            f"{name}_out": linear(f"{name}_merged", self.size, with_bias=False),
        }
        return self.residual(name, source, layers)

    def embedding(self, source: str) -> Layer:
        initializer = f"random_normal(stddev={self.size**-0.5:.4f})"
        layer = linear(source, self.size, f"{self.size**0.5:.4f}*identity", with_bias=False)
        return {**layer, "forward_weights_init": initializer}

    def positioned(self, name: str, source: str) -> Layers:
        return {
            f"{name}_sum": {"class": "positional_encoding", "from": source, "add_to_input": True},
            name: {"class": "copy", "from": f"{name}_sum", **dropout(self.dropout)},
        }

    @property
    def _head_dims(self) -> tuple[Dim, Dim]:
        return FeatureDim("heads", self.heads), FeatureDim("head", self.size // self.heads)

    def _by_head(self, name: str, source: str) -> Layers:
        return {
            f"{name}_flat": linear(source, self.size, with_bias=False),
            name: {"class": "split_dims", "from": f"{name}_flat", "axis": "F", "dims": self._head_dims},
        }


@dataclass(frozen=True)
class Transformer(Blocks):
    """Encoder and decoder for text. The output layer shares the target embedding's weights."""

    encoder_depth: int = 3
    decoder_depth: int = 3
    label_smoothing: float = 0.1
    max_seq_len: str = "max_len_from('base:encoder') * 2 + 10"

    def network(self) -> Layers:
        layers = {"source_embedding": self.embedding("data"), **self.positioned("source", "source_embedding")}
        for index in range(self.encoder_depth):
            layers |= self.self_attention(f"encoder{index}_self", list(layers)[-1])
            layers |= self.feed_forward(f"encoder{index}_ff", list(layers)[-1])
        layers["encoder"] = {"class": "layer_norm", "from": list(layers)[-1]}
        for index in range(self.decoder_depth):
            layers |= self.memory(f"decoder{index}_cross")
        step = _decoder(self, self.decoder_depth, self.label_smoothing, attends=True)
        return {**layers, "output": _loop(step, self.max_seq_len)}


@dataclass(frozen=True)
class TransformerLm(Blocks):
    depth: int = 4
    max_seq_len: int = 200

    def network(self) -> Layers:
        return {"output": _loop(_decoder(self, self.depth, 0.0, attends=False), self.max_seq_len)}


def _decoder(blocks: Blocks, depth: int, label_smoothing: float, attends: bool) -> Layers:
    step = blocks.positioned("target", "prev:embedding")
    for index in range(depth):
        step |= blocks.self_attention(f"decoder{index}_self", list(step)[-1], causal=True)
        if attends:
            step |= blocks.cross_attention(f"decoder{index}_cross", list(step)[-1])
        step |= blocks.feed_forward(f"decoder{index}_ff", list(step)[-1])
    tied = {"reuse_params": "embedding", "use_transposed_weights": True, "with_bias": False}
    return {
        "embedding": blocks.embedding("output"),
        **step,
        "decoder": {"class": "layer_norm", "from": list(step)[-1]},
        "output_prob": label_softmax("decoder", label_smoothing, **tied),
        **label_choice(),
    }


def _loop(step: Layers, max_seq_len: int | str) -> Layer:
    return {"class": "rec", "from": [], "target": "classes", "max_seq_len": max_seq_len, "unit": step}
