"""Linear layers, embeddings, matrix products and attention."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value, one_or_all
from highbeam.importers.pytorch.operators.arithmetic import Operand, activation, as_value, combine, switch, uniform
from highbeam.importers.pytorch.operators.elementwise import dropout, scale
from highbeam.importers.pytorch.operators.factories import diagonals
from highbeam.importers.pytorch.operators.indexing import take, within
from highbeam.importers.pytorch.operators.reductions import reduce, softmax
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.shapes import repeat_interleave

_NEVER = float(np.finfo(np.float32).min) / 2  # an energy whose weight is 0, and which gives no NaN


@converts("linear")
def linear(b: Builder, x: Value, weight: Operand, bias: Operand | None = None) -> Value:
    if not isinstance(weight, torch.Tensor) or weight.ndim != 2:
        matrix = as_value(b, weight)
        y = matmul(b, x, matrix.viewed(reversed(matrix.axes)))
    elif bias is None or (isinstance(bias, torch.Tensor) and bias.shape == weight.shape[:1]):
        return _linear_layer(b, x, weight, bias)
    else:
        y = _linear_layer(b, x, weight, None)
    return y if bias is None else combine(b, "add", y, bias)


def _linear_layer(b: Builder, x: Value, weight: torch.Tensor, bias: torch.Tensor | None) -> Value:
    x = b.single(x, -1)
    out, owner = b.sizes.fresh(len(weight), x.others(-1)), b.owner_of(weight, "linear")
    is_embedding_too = owner is not None and "in_dim" not in b.layers[owner]
    return b.add_weighted(
        "linear",
        x,
        x.having(-1, (out,)),
        {"W": weight if is_embedding_too else weight.T, "b": bias},
        weight,
        in_dim=x.axes[-1][0],
        out_dim=out,
        with_bias=False if bias is None else None,
        use_transposed_weights=is_embedding_too or None,
    )


@converts("embedding")
def embedding(b: Builder, weight: Operand, indices: Operand) -> Value:
    labels = as_value(b, indices)
    if not isinstance(weight, torch.Tensor):
        return take(b, as_value(b, weight), {0: labels})
    if b.label_counts.get(labels.layer) != len(weight):
        labels = b.add("reinterpret_data", within(b, labels, len(weight)), labels.axes, set_sparse_dim=len(weight))
    out = b.sizes.fresh(weight.shape[1], labels.dims)
    return b.add_weighted("linear", labels, [*labels.axes, (out,)], {"W": weight}, weight, out_dim=out, with_bias=False)


def contract(
    b: Builder, values: Sequence[Value], labels: Sequence[Sequence[Hashable]], out: Sequence[Hashable]
) -> Value:
    """The product of two values, summed over the labels that are not in `out`."""
    values, found = b.unify(values, labels)
    kept = [dim for label in out for dim in found[label]]
    for own, other in ((0, 1), (1, 0)):
        alone = [dim for dim in values[own].dims if dim not in (*kept, *values[other].dims)]
        rest = tuple(dim for dim in values[own].dims if dim not in alone)
        values[own] = reduce(b, "sum", values[own].viewed([rest, tuple(alone)]), 1, keepdim=False)
    axes, summed = [found[label] for label in out], [dim for dim in values[0].dims if dim not in kept]
    if summed:
        return b.add("dot", values, axes, reduce=one_or_all(summed))
    return b.add("combine", values, axes, hint="outer", kind="mul", allow_broadcast_all_sources=True)


@converts("matmul", "mm", "bmm")
def matmul(b: Builder, x: Value, other: Operand | None = None, mat2: Operand | None = None) -> Value:
    right = mat2 if other is None else other
    if isinstance(right, torch.Tensor) and right.ndim == 2 and right.is_floating_point():
        return linear(b, x, right.T)
    y = as_value(b, right, x.dtype)
    rows, columns = ["row"] * (x.rank > 1), ["column"] * (y.rank > 1)
    labels = [[*range(2 - x.rank, 0), *rows, "sum"], [*range(2 - y.rank, 0), "sum", *columns]]
    return contract(b, [x, y], labels, [*range(2 - max(x.rank, y.rank), 0), *rows, *columns])


@converts("addmm")
def addmm(b: Builder, x: Operand, mat1: Operand, mat2: Operand, beta: float, alpha: float) -> Value:
    if isinstance(mat2, torch.Tensor) and beta == alpha == 1:
        return linear(b, as_value(b, mat1), mat2.T, x)
    return baddbmm(b, as_value(b, x), mat1, mat2, beta, alpha)


@converts("baddbmm")
def baddbmm(b: Builder, x: Value, batch1: Operand, batch2: Operand, beta: float, alpha: float) -> Value:
    product = scale(b, matmul(b, as_value(b, batch1), batch2), alpha)
    return combine(b, "add", product, scale(b, x, beta)) if beta else product


@converts("einsum")
def einsum(b: Builder, equation: str, tensors: Sequence[Operand]) -> Value:
    values = [as_value(b, x, b.step.dtype) for x in tensors]
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    labels = [_labels(term, x.rank) for term, x in zip(left.split(","), values, strict=True)]
    out = _labels(right, len(b.step.shapes[0]))
    if any(len(set(own)) < len(own) for own in labels):
        raise HighbeamError("a diagonal")
    if len(values) == 1:
        values, labels = [*values, as_value(b, 1, b.step.dtype)], [*labels, []]
    x, own = values[0], labels[0]
    for number in range(1, len(values)):
        later = {label for each in (*labels[number + 1 :], out) for label in each}
        kept = out if number == len(values) - 1 else [*dict.fromkeys(k for k in own + labels[number] if k in later)]
        x, own = contract(b, [x, values[number]], [own, labels[number]], kept), kept
    return x


def _labels(term: str, rank: int) -> list[Hashable]:
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]


@converts("scaled_dot_product_attention")
def attention(
    b: Builder,
    query: Value,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    keys, values = as_value(b, key), as_value(b, value)
    if enable_gqa:
        repeats = b.sizes.measure(b.extent(query, -3)) // b.sizes.measure(b.extent(keys, -3))
        keys, values = (repeat_interleave(b, x, repeats, -3) for x in (keys, values))
    factor = activation(b, "rsqrt", size) if not isinstance(size := b.extent(query, -1), int) else size**-0.5
    scaled = combine(b, "mul", query, factor if scale is None else scale)
    energies = b.single(matmul(b, scaled, keys.viewed([*keys.axes[:-2], keys.axes[-1], keys.axes[-2]])), -1)
    mask = None if attn_mask is None else as_value(b, attn_mask)
    if mask is not None and uniform(b, mask) is True:
        mask = None
    if is_causal:
        mask = diagonals(b, b.single(energies, -2), "less_equal")
    if mask is not None and mask.dtype != "bool":
        energies = combine(b, "add", energies, mask)
        mask = combine(b, "greater", mask, -np.inf)
    if mask is None:
        weights = softmax(b, energies, -1)
    else:  # a row that allows nothing gives zeros
        weights = switch(b, mask, softmax(b, switch(b, mask, energies, _NEVER, "float32"), -1), 0, "float32")
    return matmul(b, dropout(b, weights, dropout_p), values)
