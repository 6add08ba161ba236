"""A table as CSV, Markdown and LaTeX. In each, the user's names stay plain text."""

import re

import pandas as pd

from highbeam.reports.table import BASELINE, INCOMPARABLE, SIGNIFICANT, Cell, Table

_STARTS_A_FORMULA = r"^(?=\s*[=+\-@]|[\t\r])"
# An underscore inside a word means nothing in Markdown, and names read better in a terminal without a backslash.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_TEXT = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # `\\` would take them for its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_LATEX_MARKS = {BASELINE: "$^{*}$", SIGNIFICANT: r"$^{\dagger}$", INCOMPARABLE: r"$^{\ddagger}$"}


def as_csv(table: Table) -> str:
    frame = table.tidy()
    for column in ("system", "corpus", "search", "metric"):
        frame[column] = frame[column].str.replace(_STARTS_A_FORMULA, "'", regex=True)
    return frame.to_csv(index=False, float_format="%.4f", lineterminator="\n")


def as_markdown(title: str, table: Table) -> str:
    columns = [_markdown_column(list(cells)) for cells in zip(*(line.cells for line in table.lines), strict=True)]
    frame = pd.DataFrame(
        [[*map(_markdown, line.keys), *cells] for line, *cells in zip(table.lines, *columns, strict=True)],
        columns=[*table.key_names, *(_markdown(f"{corpus} {metric}") for corpus, metric in table.columns)],
    )
    alignment = ["right" if name == "epoch" else "left" for name in table.key_names] + ["right"] * len(columns)
    grid = frame.to_markdown(index=False, disable_numparse=True, colalign=alignment)
    notes = "".join(f"\n({mark}) {note}" for mark, note in table.notes.items())
    return f"# {_markdown(title)}\n\n{grid}\n\n{table.legend}{notes}\n"


def _markdown_column(cells: list[Cell | None]) -> list[str]:
    """Padded so that the values line up in a terminal."""
    present = [cell for cell in cells if cell is not None]
    mark_width, interval_width = max(len(cell.mark) for cell in present), max(len(cell.interval) for cell in present)
    return [
        "" if cell is None else f"{cell.text}{cell.mark:<{mark_width}} {cell.interval:>{interval_width}}".strip()
        for cell in cells
    ]


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def as_latex(table: Table) -> str:
    """A `tabular` to `\\input` into a paper that loads booktabs."""
    keys = len(table.key_names)
    spans, rules, column = [], [], keys + 1
    for corpus, width in table.corpora.items():
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(corpus)}}}")
        rules.append(rf"\cmidrule(lr){{{column}-{column + width - 1}}}")
        column += width
    alignment = "".join("r" if name == "epoch" else "l" for name in table.key_names) + "r" * len(table.columns)
    lines = [
        rf"% Needs \usepackage{{booktabs}}. {table.legend} The best of each column is bold.",
        *(f"% {_LATEX_MARKS[mark]} {note}" for mark, note in table.notes.items()),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_line([""] * keys + spans),
        " ".join(rules),
        _latex_line([*map(str.capitalize, table.key_names), *(_latex(metric) for _, metric in table.columns)]),
        r"\midrule",
        *(_latex_line([*map(_latex, line.keys), *map(_latex_cell, line.cells)]) for line in table.lines),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: Cell | None) -> str:
    if cell is None:
        return "--"
    if cell.value is None:
        return rf"\textit{{{cell.text}}}"
    value = rf"\textbf{{{cell.text}}}" if cell.best else cell.text
    mark = rf"\rlap{{{_LATEX_MARKS[cell.mark]}}}" if cell.mark else ""
    return rf"{value}{mark}\enspace{{\scriptsize{cell.interval}}}" if cell.interval else value + mark


def _latex_line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_TEXT)
