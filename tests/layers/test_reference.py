import re

import numpy as np

from docs import generate_layers
from tests.network import nets


def test_the_page_is_current():
    assert generate_layers.PAGE.read_text() == generate_layers.render(), "Run `python docs/generate_layers.py`."


def test_its_example_runs():
    exec(re.search(r"```python\n(.*?)```", generate_layers.INTRODUCTION, re.S)[1], {"__name__": "example"})
    batch = nets.batch()
    outputs = nets.model({"output": {"class": "center", "factor": 2.0}}).forward(batch)["output"]
    for found, x in zip(outputs, batch["data"], strict=True):
        np.testing.assert_allclose(found, (x - x.mean(0)) * 2, atol=1e-5)
