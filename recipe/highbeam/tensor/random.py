"""Random numbers as a hash of a key and each value's position.

A value is then the same whatever the padding, the order of the axes or the device, compiled or not, and whether a
loop draws it step by step or all at once.
"""

import zlib
from collections.abc import Sequence

import tensorflow as tf

from highbeam.tensor.core import Tensor, constant, elementwise

_GOLDEN_RATIO = 0x9E3779B9


def derive_key(key: Tensor, name: str) -> Tensor:
    """An independent key for each name. Keys are uint32 tensors."""
    return absorb(key, constant(zlib.crc32(name.encode()), tf.uint32))


def absorb(key: Tensor, index: Tensor) -> Tensor:
    """An independent key for each value of `index`."""
    return elementwise(lambda key, index: _scramble(key ^ ((index + 1) * _GOLDEN_RATIO)), key, index.cast(tf.uint32))


def uniform(key: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Floats in [0, 1), independent for each combination of the indices' values."""
    for index in indices:
        key = absorb(key, index)
    return key.like(tf.cast(tf.cast(_shifted(key.raw, 8), tf.int32), tf.float32) / 2**24)


def _scramble(x: tf.Tensor) -> tf.Tensor:
    # A bijection on 32 bits in which each input bit flips about half of the output bits; MurmurHash3's constants.
    x = (x ^ _shifted(x, 16)) * 0x85EBCA6B
    x = (x ^ _shifted(x, 13)) * 0xC2B2AE35
    return x ^ _shifted(x, 16)


def _shifted(x: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(x, tf.constant(bits, tf.uint32))
