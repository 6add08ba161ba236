"""Affine layers."""

import tensorflow as tf

from highbeam.dims import Dim
from highbeam.layers import initializers
from highbeam.layers.axes import feature_of, find_axis
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.initializers import InitializerOption
from highbeam.layers.options import Activation, DimOption
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, dot, gather, reduce, where


def project(x: Tensor, over: Dim, weights: Tensor, rows: Dim) -> Tensor:
    """Multiply `x` along `over` with a matrix along `rows`. For sparse `x` that is a look-up."""
    if x.sparse_dim:
        found = gather(weights, rows, x)
        return found.transpose((*x.dims, *weights.without(rows)))
    return dot(x.rename({over: rows}).cast(weights.dtype), weights, rows)


def input_dim(x: Tensor) -> Dim:
    return x.sparse_dim or feature_of(x)


@register_layer("linear", "hidden")
class Linear(FiniteLayer):
    """`activation(x @ W + b)`. On sparse input this is an embedding."""

    activation: Activation | None = None
    with_bias: bool = True
    in_dim: DimOption | None = None
    """The dim to transform, in place of the feature dim."""
    forward_weights_init: InitializerOption = initializers.glorot_uniform
    bias_init: InitializerOption = initializers.zeros
    use_transposed_weights: bool = False
    """Store `W` as [out, in]."""
    grad_filter: float | None = None
    """Pass on no gradient for a sequence in which the square of one reaches this, before the activation."""

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        over = find_axis(x, self.in_dim) if self.in_dim and not x.sparse_dim else input_dim(x)
        rows, out = scope.new_dim(over.size, "in"), scope.out_dim()
        order = slice(None, None, -1 if self.use_transposed_weights else 1)
        parts = [scope.frame.run.parts_of(over), (out.size or 0,)]
        weights = scope.parameter("W", [rows, out][order], self.forward_weights_init, parts=parts[order])
        y = project(x, over, weights, rows)
        if self.with_bias:
            y = y + scope.parameter("b", [out], self.bias_init)
        return scope.activate(self.activation, _filter_gradient(y, self.grad_filter) if self.grad_filter else y)


def _filter_gradient(y: Tensor, threshold: float) -> Tensor:
    def filtered(upstream: tf.Tensor) -> tf.Tensor:
        dy = y.like(upstream)
        return where(reduce(dy * dy, "max", dy.inner_dims) < threshold, dy, 0).aligned(y.dims)

    return y.like(tf.custom_gradient(lambda raw: (tf.identity(raw), filtered))(y.raw))


@register_layer("softmax")
class Softmax(Linear):
    """A `linear` layer whose activation is softmax."""

    activation: Activation | None = "softmax"
