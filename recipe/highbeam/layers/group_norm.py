"""Group normalisation."""

from highbeam.errors import HighbeamError
from highbeam.layers import initializers
from highbeam.layers.axes import feature_of, find_axes, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Axes, DimOption, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, broadcast, merge_dims, reduce, split_dim


@register_layer("group_norm")
class GroupNorm(FiniteLayer):
    """Normalise each group of adjacent features over a whole sequence, then apply `scale` and `bias` per feature.

    With as many groups as features, this is instance normalisation.
    """

    groups: Size
    in_dim: DimOption | None = None
    """The dim to divide into groups, in place of the feature dim."""
    axes: Axes | None = None
    """The further axes that the mean and variance cover. By default all."""
    epsilon: float = 1e-5

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        features = find_axis(x, self.in_dim or feature_of(x))
        size, rest = divmod(x.size(features), self.groups)
        if rest:
            raise HighbeamError(f"'groups' is {self.groups}, which does not divide {features}.")
        groups, members = scope.new_dim(self.groups, "groups"), scope.new_dim(size, "members")
        over = [dim for dim in (x.inner_dims if self.axes is None else find_axes(x, self.axes)) if dim != features]

        def mean(values: Tensor) -> Tensor:
            return reduce(split_dim(reduce(values, "mean", over), features, [groups, members]), "mean", members)

        def per_feature(values: Tensor) -> Tensor:
            return merge_dims(broadcast(values, scope.positions(members)), [groups, members], features)

        centered = (x - per_feature(mean(x))).masked()
        factor = per_feature(activate("rsqrt", mean(centered * centered) + self.epsilon))
        scale, bias = scope.parameter("scale", [features], initializers.ones), scope.parameter("bias", [features])
        return centered * (factor * scale) + bias
