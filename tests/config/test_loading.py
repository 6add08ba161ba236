import pytest

from highbeam.config import load_config
from highbeam.errors import HighbeamError


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "my.config").write_bytes(text.encode())
        return load_config(tmp_path / "my.config", **options)

    return load


def test_top_level_names_are_the_settings(load):
    assert dict(load("\ufeffa = 1\r\nb = a + 1\r\n")) == {"task": "train", "a": 1, "b": 2}


def test_overrides_are_seen_while_loading_and_win_afterwards(load):
    text = "seen = task, size\ntask = 'train'\nsize = 1\nnow = lambda: size"
    config = load(text, task="search", overrides={"size": 5})
    assert (config["seen"], config["task"], config["size"], config["now"]()) == (("search", 5), "search", 5, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nb = (\n", r"my.config:2: SyntaxError"),
        ("\ndef f():\n    return missing\n\nf()", r"my.config:3: NameError: name 'missing'"),
        ("import json\n\njson.loads('{')", r"my.config:3: .*JSONDecodeError"),
        ("from highbeam import FeatureDim\nFeatureDim('x', 0)", r"my.config:2: Dim 'x' needs"),
        ("import sys\nsys.exit(0)", r"my.config:2: SystemExit"),
        ('{"network": {}}', r"my.config: this is JSON"),
    ],
)
def test_errors_name_file_and_line(load, text, message):
    with pytest.raises(HighbeamError, match=message):
        load(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(HighbeamError, match=r"absent\.py: No such file"):
        load_config(tmp_path / "absent.py")


def test_a_misspelt_network_is_pointed_out(load):
    with pytest.raises(HighbeamError, match=r"my.config: 'network' is not set. Did you mean 'netwrok'"):
        load("netwrok = {'output': {}}").network()


def test_an_error_in_get_network_names_its_line(load):
    with pytest.raises(HighbeamError, match=r"my.config:2: ZeroDivisionError"):
        load("def get_network(epoch, **_):\n    return 1 / 0").network(1)


def test_printing_leaves_standard_output_alone(load, capsys):
    load("print('hello')")
    assert tuple(capsys.readouterr()) == ("", "hello\n")
