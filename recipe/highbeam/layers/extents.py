"""The dims that layers make from other dims, with their padded sizes and lengths."""

from collections.abc import Callable
from typing import Any

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import find_axis
from highbeam.layers.options import Axis
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, positions


def derived_positions(scope: Scope, x: Tensor, dim: Dim, formula: Callable[[Any], Any]) -> Tensor:
    """The positions of the dim `formula(dim)`. The same arithmetic gives its padded size and its lengths."""
    out = formula(dim)
    if not out.is_dynamic or out in scope.frame.axes:
        return scope.positions(out)
    return positions(out, max(formula(x.size(dim)), 1), formula(x.lengths[dim]))


def positions_up_to(scope: Scope, lengths: Tensor, most: int, name: str, advice: str = "") -> Tensor:
    """The positions of a new dim with the given lengths. Shapes are static, so a length over `most` is refused."""
    lengths = lengths.cast("int32").as_sparse(None)
    if lengths.inner_dims:
        raise HighbeamError(f"Expected one length for each sequence, but found {lengths}.")
    scope.check(lengths <= most, f"a length is over the limit of {most}. {advice}".rstrip())
    return positions(scope.new_dim(None, name, "spatial"), most, lengths)


def renamed(scope: Scope, x: Tensor, along: Tensor, name: Dim | None) -> Tensor:
    """`x` with the dim of the positions `along` under the name that an option gives it, if any."""
    return x if name is None else scope.retag(x, along.dims[0], name)


def axis_or_steps(scope: Scope, x: Tensor, axis: Axis) -> Dim | None:
    """The dim of `x` that `axis` names, or None for the steps of the enclosing loop.

    Those are meant by `step`, and in a loop also by `T` if `x` has no time axis of its own.
    """
    name = axis.lower() if isinstance(axis, str) else None
    if name == "step" or (name in ("t", "time") and scope.frame.step and not x.time_dim):
        return None
    return find_axis(x, axis)
