import json

import pytest

from highbeam.cli.main import main
from highbeam.config import ExperimentConfig
from highbeam.layers import Layer, register_layer
from highbeam.layers.base import LAYER_CLASSES


@register_layer("scale")
class Scale(Layer):
    factor: float = 1.0

    def __call__(self, scope, x):
        return x * self.factor


del LAYER_CLASSES["scale"]  # only the generated file is to register it


@pytest.fixture
def templates(tmp_path, capsys):
    network = {"output": {"class": "scale", "from": "data", "factor": 2}}
    ExperimentConfig({"Scale": Scale, "extern_data": {"data": {"dim": 3}}, "network": network}).write(
        tmp_path / "my.py"
    )

    def templates(*options):
        with pytest.raises(SystemExit) as exit:
            main(["templates", str(tmp_path / "my.py"), *options])
        return exit.value.code or capsys.readouterr().out

    yield templates
    LAYER_CLASSES.pop("scale", None)


def test_a_generated_file_with_a_layer_class_of_its_own_in_each_format(templates):
    assert "[batch, data:time, data:feature(3)] float32" in templates()
    assert json.loads(templates("--json"))["layers"]["output"]["class"] == "scale"
    assert templates("--graph").startswith("digraph")


def test_two_formats_at_once_are_refused(templates):
    assert templates("--json", "--graph") == "error: Give either --json or --graph."
