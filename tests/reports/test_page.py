import base64
import html
import io
import json
import math
import re
import shutil
import subprocess

import pytest
from matplotlib.image import imread

from highbeam.reports.curves import read_curves
from highbeam.reports.report import Report
from highbeam.reports.rows import Row
from tests.reports.helpers import MARKUP, scored_row, write_example_attention, write_training_scores

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

PROBE = """<script>
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const order = (heading) => {
    all("#results th button").find((button) => button.textContent === heading).click();
    return all("#results tbody tr").map((row) => row.cells[0].textContent);
  };
  const seen = { rising: order("WER"), falling: order("WER"), by_name: order("system") };
  all("#results a").find((link) => link.textContent === "9.50").click();
  const opened = document.querySelector(location.hash);
  const substituted = document.querySelector(".aligned .S");
  Object.assign(seen, {
    title: document.title,
    opened: opened.open && opened.querySelector("summary b").textContent,
    links: [...opened.querySelectorAll("dd a")].map((link) => link.href),
    substituted: [...substituted.children].map((word) => word.textContent),
    colour: getComputedStyle(substituted).backgroundColor,
    images: all("img").map((image) => image.complete && image.naturalWidth > 0),
    fetched: performance.getEntriesByType("resource").length,
  });
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="module")
def page(folder):
    curves = write_training_scores(folder / "scores.json", [90.0, 2.0, math.nan])
    attention = write_example_attention(folder / "attention.json", MARKUP)
    origins = (("config", str(folder / "my config#1.py")),)
    rows = [
        scored_row(folder, MARKUP, 20, heard=MARKUP, training_scores=curves, attention=attention, baseline=True),
        Row(system="pending", corpus="test", metrics=("WER",), score="absent", status="waiting"),
        scored_row(folder, "layers 10", 19, job="ScoreJob.1", origins=origins),
        scored_row(folder, "layers 9", 0),
    ]
    return Report(MARKUP, rows).render("html")


def test_users_text_is_escaped_everywhere(page):
    assert "<img/src" not in page
    assert page.count("</script>") == 1
    assert f"<span>four</span><span>{MARKUP}</span>" in html.unescape(page)


def test_the_page_has_all_its_parts(page):
    text = " ".join(re.sub(r"<[^>]*>", " ", page).split())
    assert "3 of 4 results are finished" in text
    assert "loss: ctc base learning rate" in text
    assert "reference hypothesis times four x 19" in text
    assert "speaker0 25 10.00 speaker1 25 9.00" in text
    assert "-0.50 (95% interval" in text


def test_attention_is_plotted_with_outputs_as_rows(page):
    first, second = re.findall(r"data:image/png;base64,([^\"]+)", page)
    brightness = imread(io.BytesIO(base64.b64decode(first)))[..., 1]
    assert brightness.argmax(1).tolist() == [0, 1]
    assert brightness[0, 0] > brightness[1, 1] == brightness[1, 2] > brightness[1, 0]
    assert imread(io.BytesIO(base64.b64decode(second))).shape[:2] == (2, 40)


def test_curves_are_grouped_by_what_they_show(tmp_path):
    paths = [write_training_scores(tmp_path / name, losses) for name, losses in (("a", [4, 3]), ("b", [5]))]
    panels = read_curves(paths)
    assert list(panels) == ["loss: ctc", "base learning rate"]
    assert list(read_curves(paths[1:])) == ["loss: ctc"]
    assert panels["loss: ctc"] == (
        (0, "train", (1, 2), (4, 3)),
        (0, "dev", (1, 2), (8, 6)),
        (1, "train", (1,), (5,)),
        (1, "dev", (1,), (10,)),
    )


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_works_in_a_browser(folder, page):
    (folder / "page.html").write_text(page + PROBE)
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, "--headless", "--no-sandbox", f"--user-data-dir={folder / 'profile'}", *offline, "--dump-dom"]
    dom = subprocess.run(
        [*command, (folder / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])) == {
        "rising": ["layers 9", "layers 10", MARKUP, "pending"],
        "falling": [MARKUP, "layers 10", "layers 9", "pending"],
        "by_name": [MARKUP, "layers 9", "layers 10", "pending"],
        "title": f"{MARKUP}: results",
        "opened": "layers 10",
        "links": [f"{folder.parent.as_uri()}/", f"{folder.as_uri()}/my%20config%231.py"],
        "substituted": ["four", MARKUP],
        "colour": "rgba(240, 165, 0, 0.26)",
        "images": [True] * 4,
        "fetched": 0,
    }
