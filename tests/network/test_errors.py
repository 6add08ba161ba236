"""One mistake gives one message, with the layer's path, the cause and the nearest valid name."""

import numpy as np
import pytest

from highbeam import FeatureDim, HighbeamError, SpatialDim
from tests.network import nets
from tests.network.nets import linear


def changed(name, **options):
    network = nets.attention()
    network["output"]["unit"][name] |= options
    return network


def evaluated(expression):
    return {"output": {"class": "eval", "eval": expression}}


def deeply_nested(depth):
    network = {"output": {"class": "copy"}}
    for _ in range(depth):
        network = {"output": {"class": "subnetwork", "subnetwork": network}}
    return network


MISTAKES = {
    "class": (changed("query", **{"class": "lineer"}), ["'output/query'", "'lineer'", "Did you mean 'linear'?"]),
    "layer": (changed("query", **{"from": "enrgy_in"}), ["'output/query'", "Did you mean 'energy_in'?"]),
    "base": (changed("query", **{"from": "encoder"}), ["'output/query'", "Did you mean 'base:encoder'?"]),
    "prev": (changed("feedback", **{"from": "prev:coverge"}), ["'output/feedback'", "Did you mean 'coverage'?"]),
    "option": (changed("query", with_bais=False), ["'output/query' (linear)", "Did you mean 'with_bias'?"]),
    "value": (changed("readout", mode="maxx"), ["'output/readout'", "'mode'", "'maxx'", "Did you mean 'max'?"]),
    "type": (changed("query", n_out="many"), ["'output/query'", "'n_out'", "integer", "'many'"]),
    "activation": (changed("energy_tanh", activation="tahn"), ["'output/energy_tanh'", "Did you mean 'tanh'?"]),
    "loss": (changed("prob", loss="cee"), ["'output/prob'", "Did you mean 'ce'?"]),
    "loss option": (changed("prob", loss_opts={"label_smothing": 0.1}), ["Did you mean 'label_smoothing'?"]),
    "target": (changed("prob", target="clases"), ["'output/prob'", "Did you mean 'classes'?"]),
    "axis": (changed("att", axes="exept_batch"), ["'output/att'", "Did you mean 'except_batch'?"]),
    "tag": (
        changed("weights", axis="stag:dta:time"),
        ["'output/weights'", "Did you mean 'stag:(data:time + 1) // 2'?"],
    ),
    "dim": (changed("weights", axis=SpatialDim("tim")), ["'output/weights'", "no dim tim", "data:time"]),
    "sizes": (changed("query", n_out=7), ["'output/energy_in' (combine)", "feature(4)", "output/query:feature(7)"]),
    "n_out": (changed("energy_in", n_out=9), ["'output/energy_in'", "'n_out' asks for 9", "feature(4)"]),
    "callback": (changed("coverage", eval="source(0) + sorce(1)"), ["'output/coverage' (eval)", "NameError", "sorce"]),
    "cycle": (changed("s", **{"from": "att"}), ["depends on itself", "'output/att'", "'prev:'"]),
    "growing state": (
        nets.decoder({"hidden": {"class": "copy", "from": ["prev:hidden", "prev:embed"], "out_type": {"dim": 2}}}),
        ["'output/hidden'"],
    ),
    "state without dims": (
        nets.decoder({"hidden": {"class": "copy", "from": ["prev:hidden", "prev:embed"]}}),
        ["'output/hidden'", "cycle", "'n_out' or 'out_type'"],
    ),
    "named dims": (
        {
            "key": {"class": "linear", "out_dim": FeatureDim("key", 4)},
            "query": {"class": "linear", "out_dim": FeatureDim("query", 4)},
            "output": {"class": "combine", "kind": "add", "from": ["key", "query"]},
        },
        ["'output' (combine)", "key(4) and query(4)"],
    ),
    "out_shape": ({"output": linear("data", 3, out_shape={FeatureDim("x", 3)})}, ["'out_shape'", "data:time"]),
    "sub-output": ({"a": linear("data", 3), "output": linear("a/b", 3)}, ["'output'", "'a' has no output 'b'"]),
    "across the batch": ({"output": {"class": "reduce", "mode": "mean", "axis": "B"}}, ["'output'", "batch"]),
    "stateful randomness": ({"output": {"class": "eval", "eval": "source(0) * tf.random.uniform(())"}}, ["stateless"]),
    "mean over padding": (evaluated("source(0) - tf.reduce_mean(source(0), 1, True)"), ["Mean over data:time"]),
    "sum over padding": (evaluated("source(0) / tf.reduce_sum(tf.exp(source(0)), 1, True)"), ["Sum over data:time"]),
    "two time dims": (
        {
            "other": {"class": "reinterpret_data", "set_dim_tags": {"T": SpatialDim("other")}},
            "output": {"class": "combine", "kind": "add", "from": ["data", "other"]},
        },
        ["'output'", "different time dims: [data:time, other]"],
    ),
    "loss in a branch": (
        {
            "output": {
                "class": "cond",
                "condition": {"class": "constant", "value": True},
                "true_layer": {"class": "softmax", "loss": "ce"},
                "false_layer": "data",
            }
        },
        ["'output/true_layer' has a loss"],
    ),
    "nesting": (deeply_nested(60), ["more than 50 deep"]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_wrong_network(name):
    network, expected = MISTAKES[name]
    with pytest.raises(HighbeamError) as raised:
        nets.model(network)
    message = str(raised.value)
    assert all(part in message for part in expected), message
    assert len(message.splitlines()) <= 6 and (name == "callback" or raised.value.__cause__ is None)


def test_a_mistake_that_only_search_meets_shows_before_training():
    with pytest.raises(HighbeamError, match=r"'output/end'.*Did you mean 'output'"):
        nets.model(changed("end", **{"from": "outptu"}))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"classes": [[1, 0], [1, 7]]}, "Sequence 1, key 'classes': label 7"),
        ({"classes": [[1, 0], [0.5, 1]]}, "Sequence 1, key 'classes': expected int32"),
        ({"data": [np.ones((2, 4))] * 2}, r"Sequence 0, key 'data': expected .*\(5\)\], but found the shape \(2, 4\)"),
        ({"data": [np.ones((2, 5)), np.full((2, 5), np.nan)]}, "Sequence 1, key 'data': it holds NaN"),
        ({"classes": [[1, 0]]}, "same number of sequences"),
        ({"classes": [[1, 0], [1, 2, 0]]}, "classes:time and data:time differ in length. Sequences: 1"),
    ],
)
def test_a_wrong_batch(change, expected):
    model = nets.model({"output": {"class": "softmax", "loss": "ce"}})
    with pytest.raises(HighbeamError, match=expected):
        model.losses({**nets.batch(frames=(2, 2), labels=(2, 2)), **change})


def test_weights_are_loaded_whole_or_not_at_all():
    model = nets.model({"output": linear("data", 2)})
    before = model.parameters["output/W"].numpy()
    with pytest.raises(HighbeamError, match="lack the parameter 'output/b'"):
        model.load_weights({"output/W": np.ones((5, 2)), "output/bias": np.ones(2)})
    np.testing.assert_array_equal(model.parameters["output/W"], before)


def test_a_loaded_model_never_runs_a_layer_on_random_weights():
    model = nets.model({"output": linear("data", 2), "unused": linear("data", 2)})
    model.load_weights({path: variable.numpy() for path, variable in model.parameters.items()})
    with pytest.raises(HighbeamError, match="'unused/W', which the loaded weights lack"):
        model.forward(nets.batch(), ["unused"])
