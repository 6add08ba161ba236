"""TensorFlow's tools for nests, extended to states that hold None and pinned parts."""

from collections.abc import Callable

import tensorflow as tf

from highbeam.search.decoder import Nest, Pinned, Tensor


def map_state(
    function: Callable[..., Tensor], *states: Nest, pinned: Callable[..., Nest] = lambda *parts: parts[0]
) -> Nest:
    """`tf.nest.map_structure` that hands each `Pinned` part to `pinned` as a whole, and passes over None."""

    def apply(*parts: Nest) -> Nest:
        if isinstance(parts[0], Pinned):
            return pinned(*parts)
        return None if parts[0] is None else function(*parts)

    nest = tf.__internal__.nest
    outline = nest.get_traverse_shallow_structure(lambda part: not isinstance(part, Pinned), states[0])
    return nest.map_structure_up_to(outline, apply, *states)


def where(condition: Tensor, chosen: Nest, otherwise: Nest) -> Nest:
    """`tf.where` for each leaf, with a condition over its leading axes."""

    def select(leaf: Tensor, other: Tensor) -> Tensor:
        return tf.where(condition[(..., *[None] * (leaf.shape.rank - condition.shape.rank))], leaf, other)

    return map_state(select, chosen, otherwise)


def while_loop(condition: Callable[..., Tensor], body: Callable[..., Nest], variables: Nest) -> Nest:
    """`tf.while_loop` over a nest that may hold None."""
    leaves = tf.nest.flatten(variables)

    def tensors(nest: Nest) -> list[Tensor]:
        tf.nest.assert_same_structure(variables, nest, check_types=False)
        return [leaf for leaf in tf.nest.flatten(nest) if leaf is not None]

    def nested(values: tuple[Tensor, ...]) -> Nest:
        remaining = iter(values)
        return tf.nest.pack_sequence_as(variables, [None if leaf is None else next(remaining) for leaf in leaves])

    def step(*values: Tensor) -> list[Tensor]:
        return tensors(body(*nested(values)))

    return nested(tf.while_loop(lambda *values: condition(*nested(values)), step, tensors(variables)))


def batch_size(memory: Nest) -> int:
    return next(leaf.shape[0] for leaf in tf.nest.flatten(memory) if leaf is not None)
