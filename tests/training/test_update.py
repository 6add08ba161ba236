import numpy as np
import pytest
import tensorflow as tf

from highbeam.training.options import TrainOptions
from highbeam.training.update import Updater

START = np.float32([0.5, -1.0, 2.0])
GRADIENTS = np.float32(np.random.default_rng(0).normal(size=(6, 3)))


def updated(gradients, start=START, undecayed=(), **settings):
    """The parameters `a` and `b`, which get the same gradients."""
    options = TrainOptions.from_settings({"train": {}, "max_seqs": 1, "learning_rate": 1, **settings})
    parameters = {name: tf.Variable(start) for name in "ab"}
    updater = Updater(parameters, options, undecayed)
    for step, gradient in enumerate(gradients):
        good = tf.constant(np.isfinite(gradient).all())
        updater.apply(dict.fromkeys("ab", tf.constant(gradient)), tf.constant(0.1), tf.constant(step), good)
    return [parameter.numpy() for parameter in parameters.values()]


@pytest.mark.parametrize("name", ["adam", "nadam"])
def test_adam_and_nadam_equal_tensorflows_kernel(name):
    parameter, mean, square = tf.Variable(START), tf.Variable(0 * START), tf.Variable(0 * START)
    for count, gradient in enumerate(GRADIENTS, 1):
        tf.raw_ops.ResourceApplyAdam(
            var=parameter.handle,
            m=mean.handle,
            v=square.handle,
            grad=gradient,
            lr=0.1,
            beta1=0.8,
            beta2=0.999,
            beta1_power=0.8**count,
            beta2_power=0.999**count,
            epsilon=0.01,
            use_nesterov=name == "nadam",
        )
    ours, _ = updated(GRADIENTS, optimizer={"class": name, "beta1": 0.8}, optimizer_epsilon=0.01)
    np.testing.assert_allclose(ours, parameter, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "name", "options"),
    [
        ({"optimizer": "NadamKeras"}, "Nadam", {"epsilon": 1e-16}),
        ({"optimizer": {"class": "AdamW", "weight_decay": 0.3}}, "AdamW", {"epsilon": 1e-16, "weight_decay": 0.3}),
        ({"momentum": 0.9}, "SGD", {"momentum": 0.9}),
        (
            {"optimizer": {"class": "sgd", "momentum": 0.9, "use_nesterov": True}},
            "SGD",
            {"momentum": 0.9, "nesterov": True},
        ),
        ({"gradient_clip": 0.3}, "SGD", {"clipvalue": 0.3}),
        ({"gradient_clip_norm": 0.9}, "SGD", {"clipnorm": 0.9}),
        ({"gradient_clip_global_norm": 0.9}, "SGD", {"global_clipnorm": 0.9}),
    ],
)
def test_updates_equal_those_of_keras(settings, name, options):
    keras = pytest.importorskip("keras")
    parameters = [tf.Variable(START), tf.Variable(START)]
    optimizer = getattr(keras.optimizers, name)(0.1, **options)
    for gradient in GRADIENTS:
        optimizer.apply_gradients([(tf.constant(gradient), parameter) for parameter in parameters])
    np.testing.assert_allclose(updated(GRADIENTS, **settings), parameters, atol=1e-5)


def test_accumulation_sums_before_clipping_and_leaves_out_bad_batches():
    with_bad = np.insert(GRADIENTS, [1, 3], np.nan, axis=0)
    np.testing.assert_allclose(
        updated([*with_bad, GRADIENTS[0]], adam=True, gradient_clip=0.5, accum_grad_multiple_step=3),
        updated(GRADIENTS.reshape(2, 3, 3).sum(1), adam=True, gradient_clip=0.5),
        atol=1e-6,
    )


def test_weight_decay_spares_what_is_excluded():
    a, b = updated([0 * START], undecayed={"b"}, optimizer={"class": "adamw", "weight_decay": 0.5})
    np.testing.assert_allclose([a, b], [0.95 * START, START])


def test_noise_is_truncated_normal_and_new_for_each_parameter_and_step():
    zeros = np.zeros(20_000, np.float32)
    once, other = updated([zeros], zeros, gradient_noise=10.0)
    twice, _ = updated([zeros, zeros], zeros, gradient_noise=10.0)
    assert np.abs(once).max() <= 2
    assert once.std() == pytest.approx(0.8796, rel=0.02)  # of a unit normal that is cut at two deviations
    np.testing.assert_allclose(np.corrcoef([once, other, twice - once]), np.eye(3), atol=0.03)
