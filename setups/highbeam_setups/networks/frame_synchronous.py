"""Models that give a label or a blank at each frame: CTC and the transducer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from highbeam_setups.networks.parts import Encoder, Layer, Layers, ctc_head, dropout, linear


@dataclass(frozen=True)
class Ctc:
    encoder: Encoder

    def network(self) -> Layers:
        return {**self.encoder.layers(), **ctc_head()}


@dataclass(frozen=True)
class Transducer:
    """A monotonic transducer with label 0 as its blank. Training sums over alignments; search walks the frames."""

    search_options: ClassVar[dict[str, Any]] = {"blank_label": 0, "merge_paths": True}

    encoder: Encoder
    embedding: int = 64
    size: int = 256
    joint: int = 256
    dropout: float = 0.0
    ctc_scale: float = 0.3

    def network(self) -> Layers:
        history = {"label": {"class": "copy", "from": "data"}, "output": self._predictor("prev:label")}
        return {
            **self.encoder.layers(),
            "acoustic": linear("encoder", self.joint),
            "prediction": {"class": "rec", "from": "data:classes", "unit": history},
            "joint": _joint("acoustic", "prediction", allow_broadcast_all_sources=True),
            "lattice": {"class": "softmax", "from": "joint", "target": "classes", "loss": "transducer"},
            "output": {"class": "rec", "from": "acoustic", "unit": self._frame(), "only_on_search": True},
            **ctc_head(self.ctc_scale),
        }

    def _frame(self) -> Layers:
        choice = {"class": "choice", "target": "classes", "beam_size": 12, "length_normalization": False}
        return {
            "emits": {"class": "compare", "from": "output", "kind": "not_equal", "value": 0, "initial_output": True},
            "prediction": {
                "class": "masked_computation",
                "from": "prev:output",
                "mask": "prev:emits",
                "unit": self._predictor("data"),
            },
            "joint": _joint("data", "prediction"),
            "output_prob": {"class": "softmax", "from": "joint", "target": "classes", "reuse_params": "base:lattice"},
            "output": {**choice, "from": "output_prob"},
        }

    def _predictor(self, source: str) -> Layer:
        layers = {
            "embedding": linear("data", self.embedding, with_bias=False, forward_weights_init="random_normal"),
            "lstm": {
                "class": "rnn_cell",
                "unit": "lstm",
                "from": "embedding",
                "n_out": self.size,
                **dropout(self.dropout),
            },
            "output": linear("lstm", self.joint, with_bias=False),
        }
        return {"class": "subnetwork", "from": source, "name_scope": "/predictor", "subnetwork": layers}


def _joint(acoustic: str, prediction: str, **options: bool) -> Layer:
    return {"class": "combine", "kind": "add", "from": [acoustic, prediction], "activation": "tanh", **options}
