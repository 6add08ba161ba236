"""Figures as data URIs. They hold only numbers: the page sets names and labels, in any script and as plain text."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import LogLocator, MaxNLocator

from highbeam.reports.curves import Curve

_INK = "#7a8089"  # readable on a light and on a dark page
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "highbeam",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.2,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"), _INK),
}
_MOST_POINTS_MARKED = 30
_RANGE_FOR_LOG_SCALE = 30


def colour(system: int) -> str:
    """Ten strong colours, then their ten pale twins."""
    return to_hex(matplotlib.colormaps["tab20"](2 * system % 20 + system // 10 % 2))


def line_style(dataset: str) -> str:
    return {"": "solid", "dev": "solid", "train": "dashed"}.get(dataset, "dotted")


def plot_curves(curves: Sequence[Curve]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(3.4, 2.5))
        axes = figure.add_axes((0.17, 0.18, 0.8, 0.78), xlabel="epoch")
        for curve in curves:
            axes.plot(
                curve.epochs,
                curve.values,
                color=colour(curve.system),
                linestyle=line_style(curve.dataset),
                linewidth=1.4,
                marker="o" if len(curve.epochs) <= _MOST_POINTS_MARKED else "",
                markersize=3,
                markerfacecolor="none" if curve.dataset == "train" else None,
            )
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        finite = [value for curve in curves for value in curve.values if math.isfinite(value)]
        if finite and 0 < _RANGE_FOR_LOG_SCALE * min(finite) < max(finite):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if max(finite) < 1e3 * min(finite) else (1,)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        image = io.BytesIO()
        figure.savefig(image, format="svg", transparent=True, metadata={"Date": None})
    return _data_uri("image/svg+xml", image)


def plot_weights(weights: np.ndarray) -> str:
    """One pixel per weight, scaled to the largest."""
    image = io.BytesIO()
    imsave(image, np.nan_to_num(weights), vmin=0, cmap="viridis", format="png")
    return _data_uri("image/png", image)


def _data_uri(kind: str, image: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(image.getvalue()).decode()}"
