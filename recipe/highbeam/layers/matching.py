"""Pairing the dims that users did not name, so that tensors can then be combined by dim identity.

Two `linear` layers with `n_out=8` make two dims, yet may be added. Named dims are never paired with each other.
"""

from collections.abc import Sequence

from highbeam.dims import Dim, format_dims
from highbeam.errors import HighbeamError
from highbeam.layers.axes import feature_of
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, concat, gather


def match(scope: Scope, *tensors: Tensor, outer_product: bool = False) -> list[Tensor]:
    """Prepare tensors for an element-wise operation.

    1. An implicit dim pairs with a dim of its size that the tensor lacks, features with features first.
    2. An implicit dim of size 1 broadcasts over a dim that the tensor lacks.
    3. Feature dims or dynamic dims that still differ are an error, unless `outer_product` asks for all combinations.
    """
    order = sorted(range(len(tensors)), key=lambda index: -len(tensors[index].inner_dims))
    paired = list(tensors)
    for rank, index in enumerate(order):
        for earlier in order[:rank]:
            paired[index] = pair(scope, paired[index], paired[earlier], dynamic=not outer_product)

    result = [_without_units(x, paired) for x in paired]
    if not outer_product:
        _refuse_outer_product(result)
    features = [x for x in result if x.feature_dim and x.feature_dim.kind == "feature"]
    for a in features if not outer_product else ():
        for b in features:
            if a.feature_dim not in b.dims and b.feature_dim not in a.dims:
                raise HighbeamError(
                    f"The inputs' feature dims differ: {a.feature_dim} and {b.feature_dim}. "
                    "Give them the same 'n_out' or 'out_dim'."
                )
    return result


def pair(scope: Scope, x: Tensor, onto: Tensor, *, skip: Sequence[Dim | None] = (), dynamic: bool = True) -> Tensor:
    """Rename the dims of `x` that pair with dims of `onto`, leaving those in `skip` alone on both sides."""

    def unpaired(ours: Tensor, theirs: Tensor) -> list[Dim]:
        return [dim for dim in ours.inner_dims if dim not in (*theirs.dims, *skip) and (dynamic or not dim.is_dynamic)]

    for dim in reversed(unpaired(x, onto)):
        partners = [other for other in unpaired(onto, x) if _may_pair(dim, other)]
        if dim == x.feature_dim and onto.feature_dim in partners:
            partners = [feature_of(onto)]
        elif len(partners) > 1 and x.feature_dim != dim:
            partners = [other for other in partners if other != onto.feature_dim]
        rivals = [other for other in unpaired(x, onto) if other.size == dim.size]
        if len(partners) > len(rivals) and dim.size != 1:
            raise HighbeamError(
                f"Dim {dim} could pair with any of {format_dims(partners)}. Name the one meant, with a dim tag on both."
            )
        if partners:
            x = (
                scope.identify(x, dim, onto.positions(partners[-1]))
                if dim.is_dynamic
                else x.rename({dim: partners[-1]})
            )
    return x


def join_features(scope: Scope, sources: Sequence[Tensor]) -> Tensor:
    """Concatenate along the features, broadcasting over the other dims."""
    if len(sources) == 1:
        return sources[0]
    parts = [x.rename({feature_of(x): scope.new_dim(feature_of(x).size, f"part{i}")}) for i, x in enumerate(sources)]
    features = [feature_of(x) for x in parts]
    widest = max(parts, key=lambda x: len(x.inner_dims))
    parts = [pair(scope, x, widest, skip=features) for x in parts]
    if scope.place.layer.out_shape is None:
        _refuse_outer_product(parts)
    named = [feature_of(x) for x in sources]
    if any(dim.implicit for dim in named):
        joined = scope.new_dim(sum(dim.size or 0 for dim in named), "joined")
    else:
        joined = sum(named[1:], named[0])
    scope.frame.run.parts[joined] = tuple(size for dim in named for size in scope.frame.run.parts_of(dim))
    return concat(list(zip(parts, features, strict=True)), joined)


def _refuse_outer_product(tensors: Sequence[Tensor]) -> None:
    dynamic = list(dict.fromkeys(dim for x in tensors for dim in x.inner_dims if dim.is_dynamic))
    if not any(set(dynamic) <= set(x.dims) for x in tensors):
        raise HighbeamError(
            f"The inputs have different time dims: {format_dims(dynamic)}. If they are the same, say so with "
            "'reinterpret_data'. If you want all their combinations, give 'out_shape'."
        )


def _may_pair(a: Dim, b: Dim) -> bool:
    if a.size != b.size:
        return False
    return (a.implicit and b.implicit) or (a.kind == b.kind == "feature" and (a.implicit or b.implicit))


def _without_units(x: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    for dim in x.inner_dims:
        if dim.implicit and dim.size == 1:
            rivals = [y for y in tensors if dim not in y.dims]
            if any(
                other not in x.dims and other.size != 1
                for y in rivals
                for other in y.inner_dims
                if _fills(x, dim, y, other)
            ):
                x = gather(x, dim, 0)
    return x


def _fills(x: Tensor, unit: Dim, y: Tensor, other: Dim) -> bool:
    """Whether `other` has the role in `y` that the dim `unit` has in `x`."""
    return (unit == x.feature_dim) == (other == y.feature_dim)
