"""T5's learned bias on attention energies."""

import numpy as np
from pydantic import Field

from highbeam.errors import HighbeamError
from highbeam.layers import initializers
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.extents import axis_or_steps
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.options import Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, constant, gather, maximum, minimum, positions


def clipped_distances(scope: Scope, x: Tensor, limit: int) -> Tensor:
    """From each query to each key, as an index: 0 for `limit` or more frames back, up to `2 * limit`."""
    time = axis_or_steps(scope, x, "T")
    keys = scope.new_dim(time.size if time else None, "keys", "spatial")
    query = x.positions(time) if time else scope.step
    key = query.rename({time: keys}) if time else positions(keys, scope.frame.capacity, query + 1)
    return maximum(minimum((key - query).transpose([*query.dims, keys]), limit), -limit) + limit


@register_layer("relative_position_bias")
class RelativePositionBias(FiniteLayer):
    """A number for each head and distance from a query to a key: [time, keys, heads], for `energy_bias`.

    `n_out` is the number of heads. Half of a direction's buckets hold one distance each, and the others grow
    logarithmically. Along a loop the query is the current step: [keys, heads].
    """

    drops_input = False

    num_buckets: int = Field(32, ge=4)
    max_distance: Size = 128
    """Longer distances share the last bucket."""
    bidirectional: bool = True
    """If false, all buckets go to earlier keys."""
    forward_weights_init: InitializerOption = initializers.glorot_uniform

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        buckets = scope.new_dim(self.num_buckets, "buckets", "spatial")
        distances = scope.new_dim(2 * self.max_distance + 1, "distances", "spatial")
        weights = scope.parameter("W", [buckets, scope.out_dim()], self.forward_weights_init)
        table = scope.invariant("table", lambda: gather(weights, buckets, constant(self._buckets(), dims=[distances])))
        return gather(table, distances, clipped_distances(scope, x, self.max_distance))

    def _buckets(self) -> np.ndarray:
        """The bucket of each distance from -max_distance to max_distance."""
        signed = np.arange(-self.max_distance, self.max_distance + 1)
        count = self.num_buckets // 2 if self.bidirectional else self.num_buckets
        distance, exact = abs(signed) if self.bidirectional else np.maximum(-signed, 0), count // 2
        if self.max_distance <= exact:
            raise HighbeamError(f"'max_distance' must exceed the {exact} distances that have buckets of their own.")
        growth = np.log(np.maximum(distance, exact) / exact) / np.log(self.max_distance / exact)
        # Rounding must not put a distance that lies exactly on a bucket's edge into the bucket below.
        wide = np.minimum(exact + np.floor(growth * (count - exact) + 1e-9), count - 1)
        return (np.where(distance < exact, distance, wide) + self.bidirectional * count * (signed > 0)).astype(np.int32)
