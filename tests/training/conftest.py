import logging

import pytest

from highbeam.config import Config
from tests.training.stand_in import StandIn


@pytest.fixture(autouse=True)
def _logged(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "highbeam")
    monkeypatch.setattr(Config, "make_model", lambda self, epoch, task: StandIn(self.network(epoch), self.extern_data))
