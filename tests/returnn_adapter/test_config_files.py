import json
import sys

import pytest

from highbeam.cli.main import main
from highbeam.config import load_config
from highbeam.errors import HighbeamError
from tests.returnn_adapter.published import librispeech_config


def test_the_config_object_sees_overrides_and_the_files_own_names(load):
    config = load(
        """
        sizes = [1, 2]
        seen = config.value("task", "train"), config.int("beam", 12), config.value("sizes", ""), config.has("nothing")
        """,
        task="search",
        overrides={"beam": 4},
    )
    assert config["seen"] == ("search", 4, "1,2", False)


def test_old_sizes_become_extern_data(load):
    config = load("num_inputs = 40\nnum_outputs = {'classes': (9, 1), 'other': [3, 2], 'raw': {'shape': ()}}")
    sparse = {"dim": 9, "sparse": True}
    assert config.extern_data == {"data": {"dim": 40}, "classes": sparse, "other": {"dim": 3}, "raw": {"shape": ()}}
    assert load("num_inputs = 4\nnum_outputs = 9\ntarget = 'bpe'").extern_data == {"data": {"dim": 4}, "bpe": sparse}


def test_returnns_modules_are_served_without_entering_sys_modules(load):
    config = load("""
        import returnn.tf.util.data
        from TFUtil import DimensionTag, OpCodeCompiler
        a = DimensionTag(kind=DimensionTag.Types.Spatial, description="time")
        b = returnn.tf.util.data.SpatialDim("time")
        """)
    assert config["a"] != config["b"] and config["a"].is_dynamic
    assert not {"returnn", "TFUtil"} & sys.modules.keys()


@pytest.mark.parametrize("use", ["LayerBase()", "class Mine(LayerBase): pass", "assert LayerBase.flag"])
def test_an_unsupported_name_is_refused_where_it_is_used(load, use):
    with pytest.raises(HighbeamError, match=r"config:3: RETURNN's TFNetworkLayer\.LayerBase\S* is not supported"):
        load(f"from TFNetworkLayer import LayerBase\n{use}")


@pytest.mark.parametrize(
    ("header", "has_bias"),
    [("", True), ("use_tensorflow = True", False), ("import TFUtil", False), ("behavior_version = 10", True)],
)
def test_old_defaults_hold_only_in_old_returnn_files(tmp_path, header, has_bias):
    conv = {"class": "conv", "from": "data", "filter_size": (3,), "padding": "same", "n_out": 2}
    (tmp_path / "my.py").write_text(f"{header}\nextern_data = {{'data': {{'dim': 3}}}}\nnetwork = {{'output': {conv}}}")
    assert ("output/bias" in load_config(tmp_path / "my.py").templates().parameters) == has_bias


def test_a_layer_that_we_lack_matters_only_to_a_task_that_needs_it(load):
    config = load("""
        num_inputs = num_outputs = 3
        network = {
            "output": {"class": "softmax", "loss": "ce"},
            "lm": {"class": "kenlm", "is_output_layer": True, "only_on_search": True},
        }""")
    assert "output" in config.templates(task="train").layers
    with pytest.raises(HighbeamError, match="Layer 'lm': There is no layer class 'kenlm'"):
        config.templates(task="search")


def test_pretraining_with_a_construction_function(load):
    config = load("""
        from Pretrain import WrapEpochValue
        network = {"output": {"n_out": 8, "dropout": WrapEpochValue(lambda epoch: epoch / 10)}}

        def grow(idx, net_dict):
            net_dict["output"]["n_out"] = 2 + idx
            return {**net_dict, "#config": {"batch_size": 5}, "#repetition": 1} if idx == 0 else idx < 2 and net_dict

        pretrain = {"construction_algo": grow, "repetitions": 2, "copy_param_mode": "subset"}
        """)
    layers = [tuple(config.network(epoch)["output"].values()) for epoch in (1, 2, 3, 4, 5, 6, None)]
    assert layers == [(2, 0.1), (3, 0.2), (3, 0.3), (8, 0.4), (8, 0.5), (8, 0.5), (8, 0.5)]
    assert (config.epoch_overrides(1), config.epoch_overrides(2)) == ({"batch_size": 5}, {})
    assert (config.copy_param_mode(5), config.copy_param_mode(6)) == ("subset", "ifpossible")


def test_default_pretraining_adds_layers_from_below(load):
    config = load("""
        network = {"a": {}, "b": {"from": ["a"]}, "c": {"from": ["b"]}, "output": {"from": ["c"]}}
        pretrain = "default"
        """)
    assert [config.network(epoch)["output"]["from"] for epoch in (1, 2, 3)] == [["a"], ["b"], ["c"]]
    assert (list(config.network(1)), config.pretrain_epochs) == (["a", "output"], 3)


def test_pretraining_without_end_is_refused(load):
    with pytest.raises(HighbeamError, match="over 1000 stages"):
        load("network = {'a': {}}\npretrain = {'construction_algo': lambda idx, net_dict: net_dict}").network(1)


def test_get_network_is_asked_for_the_last_epoch_by_default(load):
    config = load("num_epochs = 9\ndef get_network(epoch, **_): return {'output': {'n_out': epoch}, '#info': 1}")
    assert (config.network(2), config.network()) == ({"output": {"n_out": 2}}, {"output": {"n_out": 9}})


@pytest.mark.slow
def test_the_published_librispeech_config_loads_unchanged(capsys):
    def templates(task):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["templates", str(librispeech_config()), "--task", task, "--json"])
        return json.loads(capsys.readouterr().out)

    train = templates("train")
    loop = {place: set(names) for place, names in train["loops"]["output"].items()}
    assert (loop["before"], loop["unused"]) == ({"output", "target_embed"}, {"end"})
    assert (loop["after"], len(loop["inside"])) == ({"output_prob", "readout", "readout_in"}, 10)
    assert train["layers"]["ctc"]["dims"][-1].endswith("(10026)")
    time, batch, heads, values = train["layers"]["enc_value"]["dims"]
    assert "time" in time and batch == "batch" and heads.endswith("(1)") and values.endswith("(2048)")
    assert templates("search")["layers"]["output"]["beam"] == 12
