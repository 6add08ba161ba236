import re
from pathlib import Path

import numpy as np

from highbeam.layers.base import LAYER_CLASSES
from tests.network import nets

MANUAL = (Path(__file__).parents[2] / "docs/networks.md").read_text(encoding="utf-8")
FIRST_MODEL, OWN_LAYER = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def test_the_first_example_logs_what_the_manual_shows(capsys):
    exec(FIRST_MODEL, {})
    log = " ".join(capsys.readouterr().err.split())
    for line in re.search(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1].splitlines():
        assert " ".join(line.split()) in log


def test_a_user_can_register_a_layer():
    exec(OWN_LAYER, {})
    try:
        sequences = nets.batch()
        outputs = nets.model({"output": {"class": "center", "share": 0.5}}).forward(sequences)["output"]
    finally:
        del LAYER_CLASSES["center"]
    np.testing.assert_allclose(outputs[1], sequences["data"][1] - sequences["data"][1].mean(0) / 2, atol=1e-6)
