"""SpecAugment (Park et al., 2019), without time warping."""

from typing import Annotated

import tensorflow as tf
from pydantic import Field

from highbeam.dims import Dim, batch_dim
from highbeam.layers.axes import feature_of, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, constant, minimum, positions, reduce, where
from highbeam.tensor.shifts import length_of

Count = Annotated[int, Field(ge=0)]


@register_layer("spec_augment")
class SpecAugment(FiniteLayer):
    """In training, set random stretches of time and bands of features to 0. Each width is drawn from 0 to its most."""

    frames_per_time_mask: Size = 100
    """A sequence gets one mask for each so many frames that it has begun."""
    max_frames: Count = 20
    feature_masks: Size = 2
    max_features: Count = 10
    start_step: Count = 0
    """Leave the input alone before this training step."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        if not scope.training:
            return x
        time, features = find_axis(x, "T"), feature_of(x)
        most = -(-x.size(time) // self.frames_per_time_mask)
        count = (length_of(x, time) + (self.frames_per_time_mask - 1)) // self.frames_per_time_mask
        hidden = _stretches(scope, x, time, "time", most, count, self.max_frames)
        hidden |= _stretches(
            scope, x, features, "feature", self.feature_masks, constant(self.feature_masks), self.max_features
        )
        return where(hidden & (scope.frame.run.train_step >= self.start_step), 0, x)


def _stretches(scope: Scope, x: Tensor, dim: Dim, name: str, most: int, count: Tensor, widest: int) -> Tensor:
    """Whether each position along `dim` lies in one of `count` random stretches."""
    masks = scope.new_dim(most, f"{name}_masks")
    number, length = positions(masks), length_of(x, dim)

    def below(limit: Tensor, what: str) -> Tensor:
        return (scope.uniform(f"{name}_{what}", number, [batch_dim, masks]) * limit.cast(tf.float32)).cast(tf.int32)

    width = below(minimum(length, widest) + 1, "width")
    start = below(length - width + 1, "start")
    return reduce((x.positions(dim) >= start) & (x.positions(dim) < start + width) & (number < count), "any", masks)
