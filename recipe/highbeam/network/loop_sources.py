"""The layers behind `data`, `:i` and `prev:` in a loop."""

from collections.abc import Iterator

from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.base import FiniteLayer, references_in
from highbeam.layers.matching import pair
from highbeam.layers.options import Axis, InitialValue, Ref
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, broadcast, gather, resize, where


class StepsOf(FiniteLayer):
    """A sequence from outside the loop, with its time axis as the loop's steps."""

    axis: Axis | None = None
    outlasts_loop: bool = False
    """Whether the loop may end before the sequence does."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        time = x.time_dim if self.axis is None else find_axis(x, self.axis)
        if time is None:
            return x
        (loop,) = scope.step.dims
        if self.outlasts_loop:
            length = x.lengths.get(time) or x.size(time)
            scope.check(scope.step < length, f"the loop has more steps than its source's dim {time}.")
            x = x if loop.size else resize(x, time, scope.frame.capacity)
            return x.rearranged(x.raw, [loop if dim == time else dim for dim in x.dims], scope.step.lengths)
        return scope.identify(x, time, scope.step)


class StepIndex(FiniteLayer):
    reads_data_by_default = False

    def __call__(self, scope: Scope) -> Tensor:
        return scope.step


class Previous(FiniteLayer):
    """A layer's output one step earlier. Inside the loop, the loop itself carries it."""

    reads_data_by_default = False

    of: Ref
    initial: InitialValue

    def references(self, searching: bool) -> Iterator[Ref]:
        yield from references_in([self.of, self.initial])

    def __call__(self, scope: Scope) -> Tensor:
        (loop,) = scope.step.dims
        x = broadcast(scope[self.of], scope.step)
        shifted = gather(x, loop, scope.step - 1)
        is_first = scope.step.equals(0)
        changing = {dim: where(is_first, 0, n) for dim, n in shifted.lengths.items() if loop in n.dims}
        y = where(is_first, self.first(scope, x), shifted).as_sparse(x.sparse_dim)
        return y.rearranged(y.raw, y.dims, changing)

    def first(self, scope: Scope, like: Tensor) -> Tensor:
        """The value at the first step, which broadcasts to `like`."""
        return initial_output(scope, self.initial, self.of, like)


def initial_output(scope: Scope, option: InitialValue, path: str, like: Tensor) -> Tensor:
    """The `initial_output` of the layer at `path`, which broadcasts to its output `like`."""
    name = f"init_{path.rpartition('/')[2]}_var"
    value = pair(scope, scope.initial_value(option, name, like.inner_dims, like.dtype), like)
    if not set(value.inner_dims) <= set(like.dims):
        raise HighbeamError(f"The 'initial_output' is {value}, which does not fit the layer's output {like}.")
    return value.as_sparse(like.sparse_dim)
