"""From a length for each sequence to one for all."""

from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.options import Axis, DimOption, Number
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor
from highbeam.tensor.shifts import length_of, shifted


@register_layer("fixed_length")
class FixedLength(FiniteLayer):
    """Fill each sequence up to a dim of fixed size, where the filling counts as frames. A longer one is refused."""

    out_spatial_dim: DimOption
    axis: Axis = "T"
    value: Number = 0

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        dim, size = find_axis(x, self.axis), self.out_spatial_dim.size
        if size is None:
            raise HighbeamError(f"'out_spatial_dim' needs a fixed size, but {self.out_spatial_dim} varies in length.")
        scope.check(length_of(x, dim) <= size, f"the input is longer than {size} frames. Cut it into shorter segments.")
        return shifted(x, dim, scope.positions(self.out_spatial_dim), 0, fill=self.value)
