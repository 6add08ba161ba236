import shutil

import numpy as np
import pytest
import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.importers import import_model
from highbeam.model_directory import ModelDirectory
from highbeam.returnn.checkpoints import as_parameters

CONFIG = """#!rnn.py
import os
from TFUtil import where_bc
assert os.path.exists("labels"), "only at this site"
extern_data = {"data": {"dim": 2}, "classes": {"dim": 3, "sparse": True, "vocab": {"vocab_file": "labels"}}}
model = "net-model/network"
floor, scale = 0.0, 2.0

def rectify(x):
    return where_bc(x < floor, floor, x) * config.float("scale", 1.0)

network = {
    "hidden": {"class": "linear", "n_out": 3, "with_bias": False},
    "output": {"class": "eval", "from": "hidden", "eval": "self.network._config.typed_dict['rectify'](source(0))"},
}
"""
W = np.array([[1, -2, 3], [4, 0, -6]], "float32")


def save(prefix, variables):
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        tensors=[*variables.values()],
    )


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.chdir(tmp_path / "site")
    (tmp_path / "site/my.config").write_text(CONFIG)
    (tmp_path / "site/labels").write_text("UNK\nyes\nno\n")
    save("net-model/network.009", {"hidden/W": 0 * W})
    save("net-model/network.010", {"hidden/W": W, "ctc/W": W, "global_step": np.int64(5)})
    return tmp_path / "site"


@pytest.mark.parametrize("source", ["my.config", "net-model/network.010", "net-model/network.010.index"])
def test_an_imported_model_needs_nothing_from_its_site(site, source, tmp_path, monkeypatch):
    import_model(source, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(site)
    directory = ModelDirectory("model")
    model = directory.config().make_model(compiled=False)
    model.load_weights(directory.weights())
    assert model.forward({"data": [[[1.0, 1.0]]]})["output"][0].tolist() == [[10, 0, 0]]
    assert directory.target_vocabulary.decode([2, 1]) == "no yes"


def test_preloaded_weights_are_taken_in(site):
    save("lm/network.001", {"den/W": -W})
    (site / "my.config").write_text(
        CONFIG + "preload_from_files = {'lm': {'filename': 'lm/network.001', 'prefix': 'hid'}}"
    )
    np.testing.assert_array_equal(import_model("my.config", "model").weights()["hidden/W"], -W)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"hiden/W": W}, "lacks 'hidden/W'. Did you mean 'hiden/W'"),
        ({"hidden/W": W.T}, r"'hidden/W' has the shape \(3, 2\), not \(2, 3\)"),
        ({"hidden/W": W, "hidden/b": W[0]}, "has 'hidden/b', for which the layer has no use"),
    ],
)
def test_a_checkpoint_of_another_network_is_refused(site, variables, message):
    save("other.001", variables)
    with pytest.raises(HighbeamError, match=message):
        import_model("my.config", "model", checkpoint="other.001")
    assert not (site / "model").exists()


def test_a_checkpoint_without_its_data_file_is_refused(site):
    (site / "net-model/network.010.data-00000-of-00001").unlink()
    with pytest.raises(HighbeamError, match=r"network\.010: the checkpoint is damaged or incomplete"):
        import_model("my.config", "model")


def test_a_vocabulary_of_another_size_is_refused(site):
    (site / "two").write_text("a\nb\n")
    with pytest.raises(HighbeamError, match="declared with size 3, but its vocabulary has 2"):
        import_model("my.config", "model", vocabulary="two")


def test_older_names_are_found():
    stored = {"s/rec/rnn/lstm_cell/weights": W, "s/rec/rnn/lstm_cell/biases": W[0], "n/batch_norm/n_x_mean": W[:1]}
    shapes = {"s/rec/lstm_cell/kernel": (2, 3), "s/rec/lstm_cell/bias": (3,), "n/batch_norm/v2_mean": (3,)}
    stored[".95.a__b/W"], shapes["_a-b/W"] = W, (2, 3)
    assert {path: values.shape for path, values in as_parameters(stored, shapes).items()} == shapes


def test_lstm_weights_pass_between_native_and_cell_units(load):
    def lstm(unit):
        layer = {"class": "rec", "unit": unit, "n_out": 3, "unit_opts": {"forget_bias": 0.0}}
        return load(f"num_inputs = num_outputs = 2\nnetwork = {{'output': {layer}}}").make_model(compiled=False)

    native, cell = lstm("nativelstm2"), lstm("standardlstm")
    native_shapes, cell_shapes = ({p: tuple(v.shape) for p, v in m.parameters.items()} for m in (native, cell))
    weights = {path: np.random.default_rng(0).normal(size=shape) for path, shape in native_shapes.items()}
    converted = as_parameters(weights, cell_shapes)
    np.testing.assert_equal(as_parameters(converted, native_shapes), weights)
    native.load_weights(weights)
    cell.load_weights(converted)
    np.testing.assert_allclose(*(m.forward({"data": [W.T / 5]})["output"][0] for m in (native, cell)), atol=1e-6)
