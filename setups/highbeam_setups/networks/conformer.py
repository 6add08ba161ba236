"""A Conformer encoder for speech."""

from dataclasses import dataclass

from highbeam_setups.networks.parts import Layers, linear
from highbeam_setups.networks.transformer import Blocks


@dataclass(frozen=True)
class Conformer(Blocks):
    """Its convolution blocks use layer norm, so that training and inference compute the same."""

    depth: int = 12
    kernel: int = 31
    strides: tuple[int, ...] = (2, 2)
    """Of the convolutions over time that come first."""

    def layers(self, source: str = "data") -> Layers:
        layers: Layers = {}
        for index, stride in enumerate(self.strides):
            window = {"filter_size": (2 * stride + 1,), "strides": (stride,), "padding": "same"}
            layers[f"front{index}"] = {
                "class": "conv",
                "from": source,
                "n_out": self.size,
                "activation": "swish",
                **window,
            }
            source = f"front{index}"
        layers["front"] = linear(source, self.size)
        for name in (f"block{index}" for index in range(self.depth)):
            layers |= self.feed_forward(f"{name}_ff1", list(layers)[-1], "swish", scale=0.5)
            layers |= self.self_attention(f"{name}_self", list(layers)[-1], relative=True)
            layers |= self._convolution(f"{name}_conv", list(layers)[-1])
            layers |= self.feed_forward(f"{name}_ff2", list(layers)[-1], "swish", scale=0.5)
            layers[name] = {"class": "layer_norm", "from": f"{name}_ff2"}
        return {**layers, "encoder": {"class": "copy", "from": list(layers)[-1]}}

    def _convolution(self, name: str, source: str) -> Layers:
        window = {"filter_size": (self.kernel,), "padding": "same", "groups": self.size}
        layers = {
            f"{name}_in": linear(f"{name}_norm", 2 * self.size),
            f"{name}_gated": {"class": "gating", "from": f"{name}_in", "activation": "identity"},
            f"{name}_depthwise": {"class": "conv", "from": f"{name}_gated", "n_out": self.size, **window},
            f"{name}_normed": {"class": "layer_norm", "from": f"{name}_depthwise"},
            f"{name}_swish": {"class": "activation", "from": f"{name}_normed", "activation": "swish"},
            f"{name}_out": linear(f"{name}_swish", self.size),
        }
        return self.residual(name, source, layers)
