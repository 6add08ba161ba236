"""Attention weights of a few utterances, stored for the report to plot."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from highbeam.data.formats import Format
from highbeam.files import StrPath

ATTENTION_FORMAT = Format("attention", 1)


class Attention(NamedTuple):
    id: str
    weights: np.ndarray  # [output step, input step]
    outputs: Sequence[str]
    inputs: Sequence[str] | None = None  # None for audio frames


def write_attention(path: StrPath, examples: Iterable[Attention]) -> None:
    stored = [
        {**example._asdict(), "weights": np.asarray(example.weights, float).round(4).tolist()} for example in examples
    ]
    ATTENTION_FORMAT.write(path, {"examples": stored})


def read_attention(path: StrPath) -> list[Attention]:
    stored = ATTENTION_FORMAT.read(path)["examples"]
    return [Attention(**{**example, "weights": np.array(example["weights"])}) for example in stored]
