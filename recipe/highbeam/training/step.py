"""The train step and the scoring step, each one XLA program for each batch shape."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from highbeam.batch import Batch
from highbeam.errors import HighbeamError
from highbeam.training.update import Gradients, Updater, assign_if

if TYPE_CHECKING:
    from highbeam.model import Model


class StepResult(NamedTuple):
    objective: tf.Tensor
    per_sequence: tf.Tensor  # [rows]
    totals: dict[str, tf.Tensor]  # {loss: [sum, count]}
    report: Any  # for `Model.inspect`
    gradient_squares: tf.Tensor  # for each trained parameter, the sum of squares before clipping


class Program:
    """A function of a batch and some scalars, compiled when it first meets a shape."""

    def __init__(self, function: Callable[..., StepResult]) -> None:
        self._function = tf.function(function, jit_compile=True, autograph=False)
        self._by_shape: dict[tuple[Any, ...], Callable[..., StepResult]] = {}

    @property
    def compilations(self) -> int:
        return len(self._by_shape)

    def __call__(self, batch: Batch, *scalars: Any) -> StepResult:
        shape = tuple(stream.values.shape for stream in batch.streams.values())
        arguments = tf.nest.map_structure(
            lambda array: None if array is None else tf.constant(array), (batch, *scalars)
        )
        if shape not in self._by_shape:
            self._by_shape[shape] = self._function.get_concrete_function(*arguments)
        return self._by_shape[shape](*arguments)


class TrainStep:
    """`gradients` reads the parameters and `apply` writes them. Work on several devices adds up in between."""

    def __init__(self, model: Model, updater: Updater, frozen: Collection[str], filter_nan_inf: bool) -> None:
        self._model = model
        self._updater = updater
        self._frozen = frozen
        self._filter_nan_inf = filter_nan_inf

    def __call__(self, batch: Batch, step: tf.Tensor, learning_rate: tf.Tensor) -> StepResult:
        loss, gradients = self.gradients(batch, step)
        return _result(loss, self.apply(gradients, loss.updates, loss.objective, step, learning_rate))

    def gradients(self, batch: Batch, step: tf.Tensor) -> tuple[Any, Gradients]:
        """The model's `LossResult`, and the gradient of each trained parameter that the objective depends on."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(self._updater.parameters.values()))
            loss = self._model.loss_program(batch, step, training=True)
        found = tape.gradient(loss.objective, dict(self._updater.parameters))
        gradients = {path: tf.convert_to_tensor(gradient) for path, gradient in found.items() if gradient is not None}
        if not gradients:
            raise HighbeamError("There is nothing to train: no loss depends on a trainable parameter.")
        if self._filter_nan_inf:
            gradients = {path: tf.where(tf.math.is_finite(value), value, 0.0) for path, value in gradients.items()}
        return loss, gradients

    def apply(
        self,
        gradients: Gradients,
        statistics: dict[str, tf.Tensor],
        objective: tf.Tensor,
        step: tf.Tensor,
        learning_rate: tf.Tensor,
    ) -> tf.Tensor:
        """Update parameters and statistics if all is finite. Returns `StepResult.gradient_squares`."""
        squares = tf.stack([tf.reduce_sum(tf.square(gradients.get(path, 0.0))) for path in self._updater.parameters])
        good = tf.math.is_finite(objective) & tf.reduce_all(tf.math.is_finite(squares))
        self._updater.apply(gradients, learning_rate, step, good)
        for path, value in statistics.items():
            if path not in self._frozen:
                assign_if(good, self._model.parameters[path], value)
        return squares


def score_step(model: Model, batch: Batch, step: tf.Tensor) -> StepResult:
    return _result(model.loss_program(batch, step, training=False), tf.zeros([0]))


def _result(loss: Any, gradient_squares: tf.Tensor) -> StepResult:
    totals = {name: tf.stack([tf.cast(part, tf.float32) for part in pair]) for name, pair in loss.totals.items()}
    return StepResult(loss.objective, loss.per_sequence, totals, loss.report, gradient_squares)
