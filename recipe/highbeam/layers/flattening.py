"""Frames as cases of their own. Shapes are static, so nothing is packed: the time dim only becomes an outer dim."""

from dataclasses import replace

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Axis
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor

_MARK = "flat:"


def flattened_dims(x: Tensor) -> list[Dim]:
    return [dim for dim in x.outer_dims if dim.name.startswith(_MARK)]


def unflattened(x: Tensor) -> Tensor:
    names = {dim: replace(dim, kind="spatial", name=dim.name.removeprefix(_MARK)) for dim in flattened_dims(x)}
    if not names:
        return x
    activation = x.activation and (x.activation[0], unflattened(x.activation[1]))
    return replace(x.outer_first().rename(names), activation=activation)


@register_layer("flatten_batch")
class FlattenBatch(FiniteLayer):
    """Make each frame a case of its own: later layers see no time axis, and `eval` has the frames in its batch axis.

    Padding stays in place, masked, so this saves no work.
    """

    axis: Axis = "T"
    batch_major: bool = True
    """Has no effect."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim = find_axis(x, self.axis)
        if dim.kind != "spatial":
            raise HighbeamError(f"Only a spatial dim can join the batch, not {dim}.")
        return x.rename({dim: replace(dim, kind="loop", name=_MARK + dim.name)})


@register_layer("unflatten_batch")
class UnflattenBatch(FiniteLayer):
    """Undo `flatten_batch`."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        if not flattened_dims(x):
            raise HighbeamError("The input does not come from a 'flatten_batch' layer.")
        return unflattened(x)
