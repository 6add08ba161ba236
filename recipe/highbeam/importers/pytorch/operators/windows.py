"""Convolution and pooling."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from highbeam.dims import Dim
from highbeam.errors import HighbeamError
from highbeam.importers.pytorch.builder import Builder, Value
from highbeam.importers.pytorch.operators.arithmetic import Operand, combine, filled
from highbeam.importers.pytorch.operators.reductions import reduce
from highbeam.importers.pytorch.operators.registry import converts
from highbeam.importers.pytorch.operators.slicing import padded
from highbeam.importers.pytorch.sizes import Extent

Sizes = Sequence[int]

_LOWEST = float(np.finfo(np.float32).min)


def _in_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


@converts(*_in_each_rank("conv{}d", "conv_transpose{}d"), "convolution")
def convolution(
    b: Builder,
    x: Value,
    weight: Operand,
    bias: Operand | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes = (0,),
    transposed: bool = False,
) -> Value:
    if not isinstance(weight, torch.Tensor) or not isinstance(bias, torch.Tensor | None):
        raise HighbeamError("filters that depend on the input")
    sizes, rank = tuple(weight.shape[2:]), weight.ndim - 2
    strides, dilations = _per_axis(stride, rank), _per_axis(dilation, rank)
    if transposed or "transpose" in b.step.name:
        if groups > 1 or max(dilations) > 1:
            raise HighbeamError("groups or dilation")
        return _upsampled(b, x, weight, bias, strides, _per_axis(padding, rank), _per_axis(output_padding, rank))

    lost = [(size - 1) * rate for size, rate in zip(sizes, dilations, strict=True)]
    same = [(frames // 2, frames - frames // 2) for frames in lost]
    widths = same if padding == "same" else [(p, p) for p in _per_axis([0] if padding == "valid" else padding, rank)]
    keeps_length = widths == same and max(strides) == 1
    if not keeps_length:
        x = _padded(b, x, widths)
    x, spatial, outs = _sliding(b, x, [0] * rank if keeps_length else lost, strides)
    out = b.sizes.fresh(len(weight), [*x.others(*range(-rank - 1, 0)), *outs])
    return b.add_weighted(
        "conv",
        x,
        [*x.axes[: -rank - 1], (out,), *((dim,) for dim in outs)],
        {"W": weight.permute(*range(2, weight.ndim), 1, 0), "bias": bias},
        weight,
        filter_size=sizes,
        padding="same" if keeps_length else "valid",
        **_unless_one(strides=strides, dilation_rate=dilations, groups=groups),
        with_bias=False if bias is None else None,
        **spatial,
        out_dim=out,
    )


def _upsampled(
    b: Builder, x: Value, weight: torch.Tensor, bias: torch.Tensor | None, strides: Sizes, cuts: Sizes, extra: Sizes
) -> Value:
    rank = len(strides)
    # The layer's output has room for a whole stride after the last frame, which a shorter filter leaves empty.
    spans = [max(size, stride) for size, stride in zip(weight.shape[2:], strides, strict=True)]
    ends = [
        size - span + more - cut for size, span, more, cut in zip(weight.shape[2:], spans, extra, cuts, strict=True)
    ]
    if max(ends) > 0:
        raise HighbeamError("an output_padding that exceeds the padding")
    x = b.single(x, *range(-rank - 1, 0))
    extents = [b.extent(x, i - rank) * strides[i] + (spans[i] - strides[i]) for i in range(rank)]
    *outs, out = _fresh_dims(b, [*extents, weight.shape[1]], x.dims)
    filters = weight.permute(*range(2, weight.ndim), 1, 0)
    y = b.add_weighted(
        "transposed_conv",
        x,
        [*x.axes[: -rank - 1], (out,), *((dim,) for dim in outs)],
        {"W_native_transposed_conv": filters.unsqueeze(1) if rank == 1 else filters, "bias": bias},
        weight,
        filter_size=tuple(weight.shape[2:]),
        strides=tuple(strides),
        padding="valid",
        with_bias=False if bias is None else None,
        in_dim=x.axes[-rank - 1][0],
        in_spatial_dims=x.dims[-rank:],
        out_spatial_dims=tuple(outs),
        out_dim=out,
    )
    return _padded(b, y, [(-cut, end) for cut, end in zip(cuts, ends, strict=True)])


@converts(*_in_each_rank("max_pool{}d", "max_pool{}d_with_indices", "avg_pool{}d"))
def pool(
    b: Builder,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value | list[Value | None]:
    if divisor_override:
        raise HighbeamError("divisor_override")
    rank = _rank(b)
    sizes, strides, margins, rates = (
        _per_axis(v, rank) for v in (kernel_size, stride or kernel_size, padding, dilation)
    )
    # Rounding up admits a last window that overhangs, if it starts before the padding on the right.
    overhangs = [
        min(step - 1, (size - 1) * rate - margin) * ceil_mode
        for size, step, margin, rate in zip(sizes, strides, margins, rates, strict=True)
    ]
    widths = [(margin, margin + more) for margin, more in zip(margins, overhangs, strict=True)]
    if "max" in b.step.name:
        y = _pooled(b, "max", _padded(b, x, widths, _LOWEST), sizes, strides, rates)
        return [y, None] if "indices" in b.step.name else y
    y = _pooled(b, "avg", _padded(b, x, widths), sizes, strides, rates)
    if not any(overhangs) and (count_include_pad or not any(margins)):
        return y
    counted = _padded(b, filled(b, ((), *x.axes[-rank:]), 1, "float32"), [(m, m) for m in margins], count_include_pad)
    shares = _pooled(b, "avg", _padded(b, counted, [(0, more) for more in overhangs]), sizes, strides, rates)
    return combine(b, "truediv", y, shares)


@converts(*_in_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def adaptive_pool(b: Builder, x: Value) -> Value | list[Value | None]:
    mode = "max" if "max" in b.step.name else "mean"
    for index in range(-_rank(b), 0):
        size, wanted = b.extent(x, index), b.sizes.extent(b.step.shapes[0][index])
        if wanted == 1:
            x = reduce(b, mode, x, index, keepdim=True)
        elif isinstance(size, int) and isinstance(wanted, int) and size % wanted == 0:
            window = [size // wanted, *[1] * (-index - 1)]
            x = _pooled(b, mode.replace("mean", "avg"), x, window, window, [1] * len(window))
        elif not b.sizes.same(size, wanted):
            raise HighbeamError("an output size that does not divide the input's")
    return [x, None] if mode == "max" else x


def _pooled(b: Builder, mode: str, x: Value, sizes: Sizes, strides: Sizes, rates: Sizes) -> Value:
    if max(*sizes, *strides) == 1:
        return x
    x, spatial, outs = _sliding(b, x, [(size - 1) * rate for size, rate in zip(sizes, rates, strict=True)], strides)
    axes = [*x.axes[: -len(sizes)], *((dim,) for dim in outs)]
    window = {"pool_size": tuple(sizes), "strides": tuple(strides), **_unless_one(dilation_rate=tuple(rates))}
    return b.add("pool", x, axes, mode=mode, **window, **spatial)


def _sliding(b: Builder, x: Value, lost: Sizes, strides: Sizes) -> tuple[Value, dict[str, Any], list[Dim]]:
    """`x` ready for a window over its last axes, the options that name those, and the dims that they become."""
    rank = len(strides)
    x = b.single(x, *range(-rank - 1, 0))
    counts = [(b.extent(x, i - rank) + (strides[i] - 1 - lost[i])) // strides[i] for i in range(rank)]
    outs = _fresh_dims(b, counts, x.others(*range(-rank, 0)))
    options = {"in_dim": x.axes[-rank - 1][0], "in_spatial_dims": x.dims[-rank:], "out_spatial_dims": tuple(outs)}
    return x, options, outs


def _fresh_dims(b: Builder, extents: Sequence[Extent], taken: Sequence[Dim]) -> list[Dim]:
    dims: list[Dim] = []
    for extent in extents:
        dims.append(b.sizes.fresh(extent, [*taken, *dims]))
    return dims


def _padded(b: Builder, x: Value, widths: Sequence[tuple[int, int]], value: float = 0) -> Value:
    for index, (left, right) in enumerate(widths, start=-len(widths)):
        x = padded(b, x, index, left, right, value=value)
    return x


def _rank(b: Builder) -> int:
    return int(re.findall(r"\d", b.step.name)[0])


def _per_axis(values: Sequence[Any], rank: int) -> tuple[int, ...]:
    return tuple(values) * (rank // len(values))


def _unless_one(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if np.max(value) > 1}
