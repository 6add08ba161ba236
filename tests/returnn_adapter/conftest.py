import textwrap

import pytest

from highbeam.config import load_config


@pytest.fixture
def load(tmp_path):
    """Load a RETURNN config with this text."""

    def load(text, **options):
        (tmp_path / "returnn.config").write_text("#!rnn.py\n" + textwrap.dedent(text))
        return load_config(tmp_path / "returnn.config", **options)

    return load
