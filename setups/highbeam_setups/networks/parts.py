"""Layers that several builders use."""

from dataclasses import dataclass
from typing import Any, Protocol

Layer = dict[str, Any]
Layers = dict[str, Layer]

_CTC_FRAME_SIZE = 48


class Encoder(Protocol):
    def layers(self, source: str = "data") -> Layers:
        """Layers from `source` to one named `encoder`."""


class Builder(Protocol):
    def network(self) -> Layers: ...


@dataclass(frozen=True)
class SpecAugmented:
    """An encoder whose input is masked in training. The options are those of the `spec_augment` layer."""

    encoder: Encoder
    frames_per_time_mask: int = 100
    max_frames: int = 20
    max_features: int = 10
    start_step: int = 0

    def layers(self, source: str = "data") -> Layers:
        options = {name: value for name, value in vars(self).items() if name != "encoder"}
        return {"augmented": {"class": "spec_augment", "from": source, **options}, **self.encoder.layers("augmented")}


def linear(source: str | list[str], size: int, activation: str | None = None, **options: Any) -> Layer:
    return {"class": "linear", "from": source, "n_out": size, "activation": activation, **options}


def label_choice(beam_size: int = 12) -> Layers:
    """The end of a decoder's step: `output` is chosen from `output_prob`, and label 0 ends the sequence."""
    return {
        "output": {"class": "choice", "from": "output_prob", "target": "classes", "beam_size": beam_size},
        "end": {"class": "compare", "from": "output", "value": 0},
    }


def label_softmax(source: str, label_smoothing: float, **options: Any) -> Layer:
    loss = {"target": "classes", "loss": "ce", "loss_opts": {"label_smoothing": label_smoothing}}
    return {"class": "softmax", "from": source, **loss, **options}


def ctc_head(scale: float = 1.0, upsampling: int = 1) -> Layers:
    """A CTC loss on the encoder, unless `scale` is 0. With `upsampling`, each frame may emit that many labels."""
    head = {"class": "softmax", "from": "encoder", "target": "classes", "loss": "ctc", "loss_scale": scale}
    if not scale:
        return {}
    if upsampling == 1:
        return {"ctc": head}
    return {
        "ctc_in": linear("encoder", upsampling * _CTC_FRAME_SIZE),
        "ctc_parts": {"class": "split_dims", "from": "ctc_in", "axis": "F", "dims": (upsampling, -1)},
        "ctc_frames": {"class": "merge_dims", "from": "ctc_parts", "axes": ("T", "static:0")},
        "ctc": {**head, "from": "ctc_frames"},
    }


def dropout(rate: float) -> Layer:
    """The options for dropout with a mask of its own for each sequence and frame."""
    return {"dropout": rate, "dropout_noise_shape": {"*": None}} if rate else {}
