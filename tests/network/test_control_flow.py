import numpy as np
import pytest
import tensorflow as tf

from highbeam import HighbeamError, SpatialDim, batch_dim
from tests.network import nets
from tests.network.nets import linear

IS_LONG = {
    "length": {"class": "length"},
    "long": {"class": "compare", "from": "length", "kind": "greater", "value": 4},
}


def scaled(factor):
    layers = {
        "part": {"class": "eval", "eval": f"source(0) * {factor}"},
        "output": {"class": "copy", "from": ["part"] * 2},
    }
    return {"class": "subnetwork", "from": "data", "subnetwork": layers}


def test_cond_chooses_for_each_sequence_and_offers_the_branches_layers():
    network = {
        **IS_LONG,
        "output": {"class": "cond", "condition": "long", "true_layer": scaled(2), "false_layer": scaled(3)},
    }
    sequences = nets.batch()
    outputs = nets.model(network, compiled=True).forward(sequences, ["output", "output/part"])
    for row, (frames, factor) in enumerate(zip(sequences["data"], (2, 3, 2), strict=True)):
        np.testing.assert_allclose(outputs["output/part"][row], frames * factor)
        np.testing.assert_allclose(outputs["output"][row], np.tile(frames * factor, 2))


def test_cond_runs_only_the_branch_taken():
    calls = []

    def noted(source):
        result = tf.numpy_function(lambda x: calls.append(1) or x, [source(0)], tf.float32, stateful=False)
        return tf.ensure_shape(result, source(0).shape)

    branch = {"class": "eval", "from": "data", "eval": noted}
    model = nets.model(
        {**IS_LONG, "output": {"class": "cond", "condition": "long", "true_layer": branch, "false_layer": "data"}}
    )
    model.forward(nets.batch(frames=(2, 3)))
    assert not calls
    model.forward(nets.batch(frames=(2, 5)))
    assert calls == [1]


def test_cond_passes_gradients_when_compiled():
    branch = {"class": "rec", "unit": "lstm", "n_out": 5, "from": "data"}
    network = {
        **IS_LONG,
        "chosen": {"class": "cond", "condition": "long", "true_layer": branch, "false_layer": "data"},
        "output": {"class": "softmax", "from": "chosen", "loss": "ce"},
    }
    plain = {"chosen": branch, "output": network["output"]}
    sequences = nets.batch(frames=(7, 5), labels=(7, 5))
    (_, ours), (_, expected) = (
        nets.objective_and_gradients(nets.model(n, compiled=True), sequences) for n in (network, plain)
    )
    np.testing.assert_allclose(ours["chosen/rec/W_re"], expected["chosen/rec/W_re"], atol=1e-5)


def must_be_small(layer):
    return [tf.debugging.assert_less(layer.output.raw, 100.0, message="too large")]


@pytest.mark.parametrize(
    "network",
    [
        {"output": {"class": "copy", "control_dependencies_on_output": must_be_small}},
        {
            "checked": {"class": "copy", "control_dependencies_on_output": must_be_small},
            "output": {"class": "identity", "from": "data", "control_dependencies": ["checked"]},
        },
        {
            "output": {
                "class": "rec",
                "unit": {
                    "output": {
                        "class": "combine",
                        "kind": "add",
                        "from": ["prev:output", "data"],
                        "control_dependencies_on_output": must_be_small,
                    }
                },
            }
        },
    ],
    ids=["on output", "identity", "in a loop"],
)
def test_assertions_are_raised_by_a_compiled_program(network):
    model = nets.model(network, compiled=True)
    assert model.forward({"data": [np.ones((2, 5))]})["output"][0].shape == (2, 5)
    with pytest.raises(HighbeamError, match="too large"):
        model.forward({"data": [np.full((2, 5), 500.0)]})


def test_masked_computation_over_time_leaves_frames_out_and_unmask_spreads_them():
    network = {
        "first": {"class": "eval", "eval": "source(0)[:, :, 0] > 0", "out_type": {"shape": (None,), "dtype": "bool"}},
        "kept": {"class": "masked_computation", "mask": "first", "unit": {"class": "cumsum"}, "initial_output": -1},
        "output": {"class": "unmask", "from": "kept", "mask": "first"},
    }
    signs = [[-1, 2, -3, 4, 5], [-1, -1], [3]]
    outputs = nets.model(network).forward({"data": [np.outer(row, np.ones(5)) for row in signs]}, ["kept", "output"])
    assert [x[:, 0].tolist() for x in outputs["kept"]] == [[2, 6, 11], [], [3]]
    assert [x[:, 0].tolist() for x in outputs["output"]] == [[-1, 2, 2, 6, 11], [-1, -1], [3]]


def test_layers_can_share_parameters():
    network = {"a": linear("data", 5), "output": linear("a", 5, reuse_params="a")}
    model, sequences = nets.randomize(nets.model(network)), nets.batch()
    assert list(model.parameters) == ["a/W", "a/b"]
    weights, bias = (variable.numpy() for variable in model.parameters.values())
    expected = (sequences["data"][0] @ weights + bias) @ weights + bias
    np.testing.assert_allclose(model.forward(sequences)["output"][0], expected, atol=1e-5)


def test_a_dim_made_in_both_branches_has_the_lengths_of_the_branch_taken():
    kept = SpatialDim("kept")

    def sliced(start):
        return {"class": "slice", "from": "data", "axis": "T", "slice_start": start, "out_dim": kept}

    network = {
        **IS_LONG,
        "chosen": {"class": "cond", "condition": "long", "true_layer": sliced(1), "false_layer": sliced(2)},
        "output": {"class": "constant", "shape": [batch_dim, kept], "extra_deps": ["chosen"]},
    }
    model = nets.model(network)
    assert [len(x) for x in model.forward(nets.batch(frames=(7, 3)))["output"]] == [6, 1]
    assert [len(x) for x in model.forward(nets.batch(frames=(3,)))["output"]] == [1]


def test_an_eval_layer_may_be_an_assertion_for_identity():
    network = {
        "check": {"class": "eval", "eval": "tf.Assert(tf.reduce_sum(source(0)) < 20, ['too much'])"},
        "output": {"class": "identity", "control_dependencies": ["check"]},
    }
    model = nets.model(network, compiled=True)
    assert model.forward({"data": [np.ones((3, 5))]})["output"][0].sum() == 15
    with pytest.raises(HighbeamError, match="Layer 'check': the assertion 'too much'"):
        model.forward({"data": [np.ones((5, 5))]})
