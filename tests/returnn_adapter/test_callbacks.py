import textwrap

import numpy as np
import pytest
import tensorflow as tf

from highbeam.batch import pad_batch
from highbeam.errors import HighbeamError

DATA = [np.arange(6, dtype="float32").reshape(3, 2), np.full((1, 2), 9, "float32")]


@pytest.fixture
def model(load):
    """A model whose output is an `eval` layer with these options, in a config that defines these functions."""

    def model(options, functions=""):
        network = f"""{{
            "prob": {{"class": "activation", "activation": "softmax"}},
            "output": {{"class": "eval", "loss": "as_is", {options}}},
        }}"""
        text = f"{textwrap.dedent(functions)}\nextern_data = {{'data': {{'dim': 2}}}}\nnetwork = {network}"
        return load(text).make_model(compiled=False)

    return model


def output(model, data=DATA):
    return [array.tolist() for array in model.forward({"data": data})["output"]]


def test_a_callback_sees_returnns_data_and_network(model):
    functions = """
        offset = 100
        def shift(data, network):
            import tensorflow as tf
            assert (data.batch_dim_axis, data.time_dim_axis, data.feature_dim_axis, data.shape) == (0, 1, 2, (None, 2))
            lengths = tf.to_float(data.get_sequence_lengths())[:, None]
            x = tf.transpose(data.get_placeholder_as_time_major() + lengths, [1, 0, 2])
            return network.cond_on_train(lambda: -x, lambda: x + network.get_config().int("offset", 0))
        """
    code = "self.network.get_config().typed_value('shift')(source(0, as_data=True), self.network)"
    assert output(model(f'"eval": {code!r}', functions)) == [(x + len(x) + 100).tolist() for x in DATA]


def test_out_type_may_be_a_function(model):
    functions = """
        def declare(sources, **_):
            from TFUtil import Data
            return Data(name="x", sparse=True, dim=5, size_placeholder={0: sources[0].output.get_sequence_lengths()})
        """
    built = model('"eval": "tf.to_int32(source(0)[:, :, 0]) % 5", "out_type": declare', functions)
    assert output(built) == [[0, 2, 4], [4]]
    assert built.network.templates("train").layers["output"].output.sparse_dim.size == 5


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("[True, False]", [[0, 0], [0, 0]]), ("tf.to_float(source(0)[:, 0, 1]) < 5", [[0, 1], [0, 0]])],
)
def test_where_selects_rows_only_in_files_for_tensorflow_1(model, condition, expected):
    code = f"tf.where({condition}, source(0), tf.zeros_like(source(0)))"
    first, second = output(model(f'"eval": {code!r}'), [DATA[0][:1], DATA[1] * [0, 1]])
    assert first + second == expected


def test_safe_log_of_a_softmax_has_no_floor(model):
    assert output(model('"from": "prob", "eval": "safe_log(source(0))"'), [[[0.0, 200.0]]]) == [[[-200, 0]]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("self.network.get_layer('prob')", r"RETURNN's network\.get_layer is not supported"),
        ("source(0, as_data=True).beam", r"RETURNN's Data\.beam is not supported"),
        ("tf.contrib.rnn", r"TensorFlow has no tf\.contrib"),
        ("tf.nn.top_k(source(0), tf.to_int32(source(0)[0, 0, 0]))[0][:, :, -1]", "one rank at a time"),
    ],
)
def test_what_is_not_supported_is_named(model, code, message):
    with pytest.raises(HighbeamError, match=f"Layer 'output'.*{message}"):
        model(f'"eval": {code!r}')


def test_specaugment_compiles_and_draws_anew_in_each_step_and_iteration(model):
    functions = """
        def augment(source, self, **_):
            import tensorflow as tf
            from TFUtil import where_bc
            x = source(0)
            rows, frames = tf.shape(x)[0], tf.shape(x)[1]
            count = tf.random_uniform((rows,), 8, 9 + tf.to_int32(self.network.global_train_step > 99), tf.int32)
            _, places = tf.nn.top_k(tf.random_uniform((rows, frames)), tf.reduce_max(count))

            def mark(i, x):
                hit = tf.equal(tf.range(frames)[None], places[:, i][:, None])[:, :, None]
                coin = tf.to_float(tf.random_uniform((rows, 1, 1)) < 0.5)
                return i + 1, tf.where(tf.less(i, count), where_bc(hit, 50 + 0.5 * coin, x), x)

            return self.network.cond_on_train(
                lambda: tf.while_loop(lambda i, _: i < tf.reduce_max(count), mark, (0, x))[1], lambda: x)
        """
    built = model('"eval": augment', functions)
    batch = pad_batch({"data": [np.zeros((20, 2), "float32")] * 30}, rows=30, frames={"data": 20})

    @tf.function(jit_compile=True, autograph=False)
    def sums(batch, step):
        frame = built._run(built.network.plan("train"), batch, step=step, training=True)
        return tf.reduce_sum(frame.values["output"].raw, [1, 2])

    first, again, second = (sums(batch, tf.constant(step)).numpy() for step in (1, 1, 2))
    heads = first - 8 * 2 * 50  # eight different frames are marked, each with a coin of its own
    assert 0 <= heads.min() < heads.max() <= 8 and 3 < heads.mean() < 5 and len(set(heads)) > 2
    assert (first == again).all() and (first != second).any()


@pytest.mark.parametrize(("version", "expected"), [(1, 0.841192), (2, 0.841345)])
def test_gelu_is_exact_only_under_tensorflow_2(load, version, expected):
    network = {"output": {"class": "activation", "activation": "gelu"}}
    config = load(f"tensorflow_api = {version}\nnum_inputs = num_outputs = 1\nnetwork = {network}")
    assert output(config.make_model(compiled=False), [[[1.0]]]) == [[[pytest.approx(expected, abs=2e-6)]]]
