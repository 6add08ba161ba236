"""A dataset together with what RETURNN's options say about its order."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from highbeam.data.dataset import Dataset, JoinedDataset
from highbeam.errors import HighbeamError
from highbeam.returnn.datasets.options import Options


@dataclass(frozen=True)
class _Rule:
    epochs: range
    max_mean_length: float | None
    subsets: Sequence[str] | None
    halves: bool


class Curriculum:
    """`epoch_wise_filter`: in given epochs, train only on short sequences or on some of LibriSpeech's subsets."""

    def __init__(
        self, rules: Mapping[Any, Any], sizes: Mapping[str, int], subset_of: Callable[[str], str] | None = None
    ) -> None:
        self._sizes = sizes
        self._subset_of = subset_of
        self._rules = []
        for (first, last), values in sorted(rules.items(), key=lambda rule: rule[0][0] or 1):
            options = Options("epoch_wise_filter", values)
            epochs = range(first or 1, sys.maxsize if last in (None, -1) else last + 1)
            subsets = options.get("subdirs", None) if subset_of else None
            halves = subset_of is not None and not options.get("use_new_filter", False)
            self._rules.append(_Rule(epochs, options.get("max_mean_len", None), subsets, halves))
            options.finish()

    def apply(self, epoch: int, indices: np.ndarray, ids: Sequence[str]) -> np.ndarray:
        for rule in (rule for rule in self._rules if epoch in rule.epochs):
            if rule.subsets is not None and self._subset_of:
                indices = indices[[self._subset_of(ids[index]) in rule.subsets for index in indices]]
                if not len(indices):
                    raise HighbeamError(f"epoch_wise_filter: epoch {epoch} has no sequence from {rule.subsets}.")
            if rule.max_mean_length:
                sizes = np.array([self._sizes[ids[index]] for index in indices])
                indices = indices[_shortest(sizes, indices, rule.max_mean_length, rule.halves)]
        return indices


def _shortest(sizes: np.ndarray, indices: np.ndarray, max_mean: float, halves: bool) -> np.ndarray:
    """The positions of the shortest sequences, as many as bring their mean size to `max_mean`."""
    by_size = np.lexsort([indices, sizes])
    means = np.cumsum(sizes[by_size]) / np.arange(1, len(sizes) + 1)
    if not halves:
        return np.sort(by_size[: np.searchsorted(means, max_mean) + 1])
    # LibriSpeechCorpus's older filter takes the shorter half, quarter, ... and leaves it sorted.
    count = len(sizes) // 2 + 1
    while count > 1 and means[count - 1] > max_mean:
        count = (count + 1) // 2
    return by_size[:count]


class View(JoinedDataset):
    """The sequences `ids` of a dataset, by default all of them."""

    partition_epoch: int | None = None
    seq_ordering: str | None = None

    def __init__(
        self, dataset: Dataset, ids: Sequence[str] | None = None, curriculum: Curriculum | None = None
    ) -> None:
        super().__init__({key: (dataset, key) for key in dataset.keys}, dataset.ids if ids is None else ids)
        self.curriculum = curriculum

    def filter_epoch(self, epoch: int, indices: np.ndarray) -> np.ndarray:
        """Those of an epoch's sequences that are trained on."""
        return indices if self.curriculum is None else self.curriculum.apply(epoch, indices, self.ids)
