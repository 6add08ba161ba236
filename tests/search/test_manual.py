import re
import runpy
from dataclasses import fields
from pathlib import Path

from highbeam.search import SearchOptions

MANUAL = (Path(__file__).parents[2] / "docs/search.md").read_text(encoding="utf-8")


def test_the_first_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert runpy.run_path(tmp_path / "example.py")["best"][0].labels == [1, 2]


def test_every_option_is_described():
    assert [field.name for field in fields(SearchOptions) if f"`{field.name}`" not in MANUAL] == []
