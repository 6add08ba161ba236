"""The HTML report: one file that loads nothing else."""

from pathlib import Path
from typing import Any

import jinja2

from highbeam.reports.attention import read_attention
from highbeam.reports.curves import read_curves
from highbeam.reports.table import Table
from highbeam.scoring import summary

MOST_ATTENTION_PLOTS = 6
MOST_COLUMNS_SHOWN = 400  # of one aligned utterance


def as_html(title: str, table: Table) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("highbeam.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["file_url"] = lambda path: Path(path).absolute().as_uri()
    return environment.get_template("page.html").render(
        title=title, table=table, summary=summary, most_columns=MOST_COLUMNS_SHOWN, **_figures(table)
    )


def _figures(table: Table) -> dict[str, Any]:
    trainings = {row.training_scores: row.system for row in table.rows if row.training_scores}
    panels = read_curves(trainings)
    examples = {
        row.attention: [example for example in read_attention(row.attention) if example.weights.size]
        for row in table.rows
        if row.attention
    }
    if not panels and not any(examples.values()):
        return {"curves": {}, "attention": {}}
    # Importing matplotlib takes longer than everything else here.
    from highbeam.reports import plots

    datasets = {curve.dataset for curves in panels.values() for curve in curves if curve.dataset}
    return {
        "curves": {quantity: plots.plot_curves(curves) for quantity, curves in panels.items()},
        "colours": [(name, plots.colour(system)) for system, name in enumerate(trainings.values())],
        "line_styles": {dataset: plots.line_style(dataset) for dataset in sorted(datasets)},
        "attention": {
            path: [(example, plots.plot_weights(example.weights)) for example in found[:MOST_ATTENTION_PLOTS]]
            for path, found in examples.items()
        },
    }
