import logging

import pytest


@pytest.fixture(autouse=True)
def _logged(caplog):
    caplog.set_level(logging.INFO, "highbeam")
