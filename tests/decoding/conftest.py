import pytest

from tests.decoding import models


@pytest.fixture(scope="session")
def attention(tmp_path_factory):
    return models.save(tmp_path_factory.mktemp("attention") / "model", models.attention())


@pytest.fixture(scope="session")
def lm(tmp_path_factory):
    return models.save(tmp_path_factory.mktemp("lm") / "model", models.language_model(), models.CLASSES, seed=1)
