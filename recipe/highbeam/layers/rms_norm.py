"""Normalisation without centring."""

from highbeam.layers import initializers
from highbeam.layers.axes import feature_of
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, reduce


@register_layer("rms_norm")
class RmsNorm(FiniteLayer):
    """`x / sqrt(mean(x * x) + epsilon) * scale`, with the mean over each frame's features."""

    epsilon: float = 1e-6

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        features = feature_of(x)
        scale = scope.parameter("scale", [features], initializers.ones)
        return x * activate("rsqrt", reduce(x * x, "mean", features) + self.epsilon) * scale
