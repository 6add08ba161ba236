"""Contraction by dim name."""

import string
from collections.abc import Sequence

import tensorflow as tf

from highbeam.dims import Dim
from highbeam.tensor.core import Tensor, common_lengths
from highbeam.tensor.tracing import call


def dot(a: Tensor, b: Tensor, over: Dim | Sequence[Dim]) -> Tensor:
    """Sum `a * b` over dims that both have, leaving out padding: [shared..., only in a..., only in b...]."""
    over = [over] if isinstance(over, Dim) else list(over)
    for dim in over:
        a.axis(dim)
        b.axis(dim)
    a, b = a.masked(0, over), b.masked(0, over)
    shared = [dim for dim in a.without(*over) if dim in b.dims]
    dims = (*shared, *a.without(*b.dims), *b.without(*a.dims))
    letters = dict(zip(dict.fromkeys(a.dims + b.dims), string.ascii_lowercase, strict=False))
    left, right, out = ("".join(letters[dim] for dim in side) for side in (a.dims, b.dims, dims))
    if b.product:
        raw = b.product(f"{left},{right}->{out}", a.raw)
    elif a.product:
        raw = a.product(f"{right},{left}->{out}", b.raw)
    else:
        raw = call(tf.einsum, f"{left},{right}->{out}", a.raw, b.raw)
    return Tensor(raw, dims, common_lengths([a, b]))
