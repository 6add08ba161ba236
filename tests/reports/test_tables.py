import csv
import io
import itertools
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from highbeam.reports.report import Report
from highbeam.reports.rows import Row
from tests.reports.helpers import MARKUP, scored_row


def markdown_cells(text):
    """The table's cells as a Markdown reader shows them. Any markup inside a cell is a failure."""
    rows, tokens = [], MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    for before, token in itertools.pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif before.type in ("td_open", "th_open"):
            assert {child.type for child in token.children} <= {"text"}
            rows[-1].append("".join(child.content for child in token.children))
    return rows


@pytest.fixture
def report(tmp_path):
    both = ("WER", "BLEU")
    rows = [
        scored_row(tmp_path, "base", 20, metrics=both, baseline=True),
        scored_row(tmp_path, "better", 4, metrics=both),
        scored_row(tmp_path, "alike", 19),
        scored_row(tmp_path, "other references", 20, sentences=40),
        scored_row(tmp_path, "better", 2, corpus="dev"),
        Row(system="base", corpus="dev", metrics=("WER",), score="absent", status="running"),
    ]
    return Report("sweep", rows)


def test_markdown_has_a_line_per_system_and_marks_what_differs(report):
    cells = [[cell.split(" [")[0].strip() for cell in row] for row in markdown_cells(report.render("md"))]
    assert [[row[0], row[1], row[3]] for row in cells] == [
        ["system", "test WER", "dev WER"],
        ["base", "10.00*", "running"],
        ["better", "2.00†", "1.00"],
        ["alike", "9.50", ""],
        ["other references", "12.50‡", ""],
    ]
    assert len({len(line) for line in report.render("md").splitlines() if line.startswith("|")}) == 1


def test_the_best_is_the_lowest_rate_and_the_highest_bleu(report):
    bold = [(cell.row.system, cell.row.corpus, cell.metric) for cell in report.table.cells if cell.best]
    assert bold == [("better", "test", "WER"), ("better", "test", "BLEU")]
    assert r"better & \textbf{2.00}\rlap{$^{\dagger}$}" in report.render("tex")


def test_an_unfinished_row_has_a_status_and_no_numbers(report):
    assert report.render("csv").splitlines()[-1] == "base,,dev,,WER,,,,running,"


def test_rows_with_the_same_labels_are_both_shown(tmp_path):
    rows = [scored_row(tmp_path, "a", wrong, epoch=3) for wrong in (2, 4)]
    assert [row[2][:4] for row in markdown_cells(Report("x", rows).render("md"))[1:]] == ["1.00", "2.00"]


def test_names_stay_text_in_markdown_and_spreadsheets(tmp_path):
    report = Report(MARKUP, [scored_row(tmp_path, MARKUP, 1, corpus="_a_ ~~b~~", search='-1,\n"2"')])
    heading, line = markdown_cells(report.render("md"))
    assert (heading[2], line[:2]) == ("_a_ ~~b~~ WER", [MARKUP, '-1, "2"'])
    (record,) = csv.DictReader(io.StringIO(report.render("csv")))
    assert (record["system"], record["search"]) == ("'" + MARKUP, '\'-1,\n"2"')


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_and_names_stay_text(tmp_path):
    names = ["[a]", "*b", r"c&d%e#f$g$\bye{h}<i>|j"]
    rows = [scored_row(tmp_path, name, 10 * n, baseline=n == 0, epoch=n) for n, name in enumerate([*names, MARKUP])]
    (tmp_path / "results.tex").write_text(Report("x", rows).render("tex"))
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny\input{results}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    text = subprocess.run(["pdftotext", tmp_path / "paper.pdf", "-"], capture_output=True, text=True, check=True).stdout
    assert [name for name in [*names, "10.00"] if name not in text] == []
