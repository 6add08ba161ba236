"""Replacements for TensorFlow functions that RETURNN's callbacks use and that a compiled program cannot run.

Random numbers become stateless, keyed by seed, step and layer, so a resumed training repeats them.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from highbeam.errors import HighbeamError

_seed: ContextVar[Callable[[], tf.Tensor]] = ContextVar("seed")
_ITERATIONS_APART = 65_599


@contextmanager
def drawing_from(seed: Callable[[], tf.Tensor]) -> Iterator[None]:
    """Within the block, each random function takes a new seed from `seed`."""
    token = _seed.set(seed)
    try:
        yield
    finally:
        _seed.reset(token)


def next_seed() -> tf.Tensor:
    seed = _seed.get(None)
    if seed is None:
        raise HighbeamError("TensorFlow's random numbers are available only within an 'eval' layer.")
    return seed()


def stand_in(name: str, original: Any, version: int) -> Any:
    """What a config gets for `tf.<name>`."""
    if name.startswith("summary.") or name == "print":
        return lambda *arguments, **keywords: None
    if name == "nn.dropout":
        return _dropout_by_share_kept if version == 1 else _dropout
    return _STAND_INS.get(name.replace("random.", "random_"), original)


def _uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = tf.float32, seed: Any = None, name: Any = None
) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, next_seed(), minval, maxval, dtype)


def _bell(
    draw: Callable[..., tf.Tensor],
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = tf.float32,
    seed: Any = None,
    name: Any = None,
) -> tf.Tensor:
    return draw(shape, next_seed(), mean, stddev, dtype)


def _categorical(
    logits: tf.Tensor, num_samples: Any, dtype: Any = None, seed: Any = None, name: Any = None
) -> tf.Tensor:
    return tf.random.stateless_categorical(logits, num_samples, next_seed(), dtype or tf.int64)


def _shuffle(value: tf.Tensor, seed: Any = None, name: Any = None) -> tf.Tensor:
    return tf.gather(value, tf.argsort(_uniform(tf.shape(value)[:1])))


def _dropout(x: tf.Tensor, rate: Any, noise_shape: Any = None, seed: Any = None, name: Any = None) -> tf.Tensor:
    return tf.nn.experimental.stateless_dropout(x, rate, next_seed(), noise_shape=noise_shape)


def _dropout_by_share_kept(
    x: tf.Tensor, keep_prob: Any = None, noise_shape: Any = None, seed: Any = None, name: Any = None, rate: Any = None
) -> tf.Tensor:
    return _dropout(x, 1 - keep_prob if rate is None else rate, noise_shape)


def _while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    *,
    maximum_iterations: Any = None,
    **_: Any,
) -> Any:
    """The body is traced once, so its seeds must take in a counter, or each iteration would draw the same numbers."""
    outer_seed = _seed.get(next_seed)

    def step(iteration: tf.Tensor, values: list[Any]) -> tuple[tf.Tensor, list[Any]]:
        with drawing_from(lambda: outer_seed() * [1, _ITERATIONS_APART] + tf.stack([0, iteration])):
            result = body(*values)
        return iteration + 1, list(result) if isinstance(result, list | tuple) else [result]

    _, values = tf.while_loop(
        lambda _, values: cond(*values), step, (1, list(loop_vars)), maximum_iterations=maximum_iterations
    )
    return values


def _top_k(input: tf.Tensor, k: Any = 1, sorted: bool = True, name: Any = None) -> Any:
    """XLA must know `k` when it compiles. SpecAugment draws it at random, and then only looks up single ranks."""
    known = tf.get_static_value(k)
    if known is not None:
        return tf.math.top_k(input, int(known), sorted)
    ranked = tf.math.top_k(input, input.shape[-1])
    return type(ranked)(*map(_Ranks, ranked))


class _Ranks:
    """The best `k` of something, where `k` is unknown until the program runs."""

    def __init__(self, ranked: tf.Tensor) -> None:
        self._ranked = ranked

    def __getitem__(self, index: Any) -> tf.Tensor:
        *others, rank = index if isinstance(index, tuple) else (index,)
        is_last_axis = len(others) == self._ranked.shape.rank - 1 or any(other is ... for other in others)
        if not is_last_axis or not (tf.is_tensor(rank) or (isinstance(rank, int) and rank >= 0)):
            self._refuse()
        return tf.gather(self._ranked, rank, axis=-1)[tuple(others)]

    def _refuse(self, *arguments: Any, **keywords: Any) -> None:
        raise HighbeamError("The result of top_k with a computed k can only be read one rank at a time, as in x[:, i].")

    __tf_tensor__ = __iter__ = __getattr__ = _refuse


_STAND_INS: dict[str, Callable[..., Any]] = {
    "random_uniform": _uniform,
    "random_normal": functools.partial(_bell, tf.random.stateless_normal),
    "truncated_normal": functools.partial(_bell, tf.random.stateless_truncated_normal),
    "random_truncated_normal": functools.partial(_bell, tf.random.stateless_truncated_normal),
    "random_categorical": _categorical,
    "random_shuffle": _shuffle,
    "while_loop": _while_loop,
    "nn.top_k": _top_k,
    "math.top_k": _top_k,
    "Print": lambda input_, *arguments, **keywords: input_,
}
