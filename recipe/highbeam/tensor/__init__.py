"""Tensors whose axes are named dims. Operations broadcast and mask by dim identity."""

from highbeam.tensor.activations import activate
from highbeam.tensor.core import Tensor, broadcast, constant, elementwise, maximum, minimum, positions, where
from highbeam.tensor.products import dot
from highbeam.tensor.reductions import reduce, softmax
from highbeam.tensor.shapes import concat, fold, gather, merge_dims, resize, split_dim, unfold

__all__ = [
    "Tensor",
    "activate",
    "broadcast",
    "concat",
    "constant",
    "dot",
    "elementwise",
    "fold",
    "gather",
    "maximum",
    "merge_dims",
    "minimum",
    "positions",
    "reduce",
    "resize",
    "softmax",
    "split_dim",
    "unfold",
    "where",
]
