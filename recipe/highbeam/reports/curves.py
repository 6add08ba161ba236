"""Learning curves, from the score files that training writes after each epoch."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from highbeam.data.formats import Format

_SCORES_FORMAT = Format("scores", 1)
_SCORE_KEY = re.compile(r"(?P<dataset>.+?)_(?P<kind>score|error)(?:_(?P<layer>.+))?")
_LEARNING_RATE = "base learning rate"  # a schedule by step scales it further


class Curve(NamedTuple):
    system: int  # position among the trainings
    dataset: str  # empty for the learning rate
    epochs: tuple[int, ...]
    values: tuple[float, ...]


def read_curves(score_files: Iterable[str]) -> dict[str, tuple[Curve, ...]]:
    """The curves of all trainings, by the quantity that they show."""
    panels = defaultdict(list)
    for system, path in enumerate(score_files):
        points: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        for entry in _SCORES_FORMAT.read(path)["epochs"]:
            for key, value in entry["scores"].items():
                points[_quantity_and_dataset(key)][entry["epoch"]] = math.nan if value is None else value
            points[_LEARNING_RATE, ""][entry["epoch"]] = entry["learning_rate"]
        for (quantity, dataset), by_epoch in points.items():
            panels[quantity].append(Curve(system, dataset, tuple(by_epoch), tuple(by_epoch.values())))
    if len({rate for curve in panels[_LEARNING_RATE] for rate in curve.values}) < 2:
        del panels[_LEARNING_RATE]
    in_order = sorted(panels, key=lambda quantity: (quantity == _LEARNING_RATE, not quantity.startswith("loss")))
    return {quantity: tuple(panels[quantity]) for quantity in in_order}


def _quantity_and_dataset(key: str) -> tuple[str, str]:
    match = _SCORE_KEY.fullmatch(key)
    if match is None:
        return key, ""
    quantity = "loss" if match["kind"] == "score" else "label error"
    return f"{quantity}: {match['layer']}" if match["layer"] else quantity, match["dataset"]
