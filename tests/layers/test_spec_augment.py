import numpy as np
import tensorflow as tf

from highbeam.batch import pad_batch
from tests.network import nets

OPTIONS = {"frames_per_time_mask": 50, "max_frames": 10, "feature_masks": 1, "max_features": 2, "start_step": 3}


def augmented(padded_length, steps):
    network = nets.model({"output": {"class": "spec_augment", **OPTIONS}}).network
    batch = pad_batch({"data": [np.ones((50, 5), np.float32)] * 400}, 400, {"data": padded_length})
    run = tf.function(
        lambda b, step: (
            network.run(network.plan("forward"), b, None, training=True, step=step).values["output"].outer_first().raw
        ),
        autograph=False,
    )
    return [run(batch, tf.constant(step)).numpy()[:, :50] for step in steps]


def test_masks_are_uniform_stretches_that_do_not_depend_on_the_padding():
    before, first, second = augmented(50, [2, 3, 4])
    assert before.all() and (first != second).any()
    np.testing.assert_array_equal(augmented(160, [3])[0], first)
    for axis, widest in ((2, 10), (1, 2)):
        hidden = ~first.any(axis)
        assert set(hidden.sum(1)) == set(range(widest + 1))
        assert abs(hidden.sum(1).mean() - widest / 2) < widest / 20
        assert (np.diff(hidden.astype(int), prepend=0) == 1).sum(1).max() == 1
        assert hidden.any(0).all()
