"""From a dataset to the batches of an epoch: chunking, length limits, order and sub-epochs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from highbeam.batch import Batch, pad_batch
from highbeam.data.batching import PlannedBatch, per_key
from highbeam.data.dataset import Dataset
from highbeam.errors import HighbeamError, suggest

Limit = int | Mapping[str, int] | None
Check = Callable[[Mapping[str, list[np.ndarray]], list[str]], Mapping[str, Sequence[np.ndarray]]]

_FIXED_ORDERS = ("default", "reverse", "sorted", "sorted_reverse")
# In RETURNN the last three bring like lengths together, which buckets do here.
_SHUFFLED_ORDERS = ("random", "laplace", "sort_bin_shuffle", "sort_bin_shuffle_x2")


class Chunking(NamedTuple):
    size: int | Mapping[str, int]
    step: int | Mapping[str, int]


def parse_chunking(given: Any) -> Chunking | None:
    """From `"size:step"`, `size` or `(size, step)`, where each may be a dict by key."""
    parts = given
    if isinstance(given, str) and re.fullmatch(r"\d+(:\d+)?", given):
        parts = [int(part) for part in given.split(":")]
    size, step = [*parts, None][:2] if isinstance(parts, tuple | list) and 1 <= len(parts) <= 2 else (parts, None)
    if not size:
        return None
    chunking = Chunking(size, step or size)
    numbers = [number for part in chunking for number in (part.values() if isinstance(part, Mapping) else [part])]
    if not all(isinstance(number, int) and number > 0 for number in numbers):
        raise HighbeamError(f"expected 'size:step' or (size, step) with positive numbers, not {given!r:.80}.")
    return chunking


def check_order(name: Any) -> str:
    kind = str(name).partition(":")[0]
    if name not in _FIXED_ORDERS and kind not in _SHUFFLED_ORDERS:
        raise HighbeamError(f"there is no order {name!r}. {suggest(kind, _FIXED_ORDERS + _SHUFFLED_ORDERS)}")
    return name


@dataclass(frozen=True)
class Examples:
    """What becomes a row of a batch: whole sequences or chunks of them, in the dataset's order."""

    dataset: Dataset
    keys: Sequence[str]
    sequences: np.ndarray  # each example's index in the dataset
    lengths: dict[str, np.ndarray]
    starts: dict[str, np.ndarray]  # for the keys that are cut into chunks

    @classmethod
    def whole(cls, dataset: Dataset, keys: Sequence[str]) -> "Examples":
        for key in keys:
            if key not in dataset.keys:
                raise HighbeamError(f"the network reads {key!r}, which the data lacks. {suggest(key, dataset.keys)}")
        lengths = {key: values for key in keys if (values := dataset.lengths(key)) is not None}
        return cls(dataset, keys, np.arange(len(dataset), dtype=np.int32), lengths, {})

    def __len__(self) -> int:
        return len(self.sequences)

    def chunked(self, chunking: Chunking, min_size: Limit) -> "Examples":
        """Cut whole sequences as RETURNN does: a chunk starts every `step` frames while more than `min_size` remain."""
        sizes, steps, least = (per_key(limit, self.lengths) for limit in (*chunking, min_size))
        if not sizes or sizes.keys() != steps.keys():
            raise HighbeamError(f"chunking needs a size and a step for the same keys of {list(self.lengths)}.")
        lead = "data" if "data" in sizes else min(sizes)
        for key in self.lengths.keys() - sizes.keys():
            if self.lengths[key].max() > 1:
                raise HighbeamError(f"chunking leaves out {key!r}, so its frames would not match those of {lead!r}.")
        counts = {key: np.maximum(-((least.get(key, 0) - self.lengths[key]) // steps[key]), 1) for key in sizes}
        # A key with one frame for the whole sequence, such as its speaker, goes with every chunk.
        cut = {key: self.lengths[key] > 1 for key in sizes}
        for key in sizes:
            same_rate = steps[key] == steps[lead]
            differ = self.lengths[key] != self.lengths[lead] if same_rate else counts[key] != counts[lead]
            for index in np.flatnonzero(differ & cut[key])[:1]:
                raise HighbeamError(
                    f"chunking cannot align the {self.lengths[key][index]} frames of {key!r} with the "
                    f"{self.lengths[lead][index]} of {lead!r} in sequence {self.dataset.ids[index]!r}."
                )
        sequences = np.repeat(self.sequences, counts[lead])
        numbers = np.arange(len(sequences)) - (np.cumsum(counts[lead]) - counts[lead])[sequences]
        starts = {key: (numbers * steps[key] * cut[key][sequences]).astype(np.int32) for key in sizes}
        lengths = {key: values[sequences] for key, values in self.lengths.items()}
        lengths.update({key: np.minimum(lengths[key] - starts[key], sizes[key]) for key in sizes})
        return Examples(self.dataset, self.keys, sequences, lengths, starts)

    def within(self, shortest: Limit, longest: Limit) -> "Examples":
        kept = np.ones(len(self), bool)
        for limits, allows in ((shortest, np.greater_equal), (longest, np.less_equal)):
            for key, limit in per_key(limits, limits if isinstance(limits, Mapping) else self.lengths).items():
                # A limit may name a key that the network does not read.
                if key in self.lengths:
                    kept &= allows(self.lengths[key], limit)
                elif (unread := self.dataset.lengths(key)) is not None:
                    kept &= allows(unread[self.sequences], limit)
        lengths, starts = ({key: part[key][kept] for key in part} for part in (self.lengths, self.starts))
        return Examples(self.dataset, self.keys, self.sequences[kept], lengths, starts)

    def order(self, name: str, seed: int, epoch: int, partition_epoch: int) -> np.ndarray:
        """The examples of an epoch. `partition_epoch` epochs in a row share one pass through all sequences."""
        full_pass, part = divmod(epoch - 1, partition_epoch)
        sequences = np.flatnonzero(np.bincount(self.sequences))
        if name not in _FIXED_ORDERS:
            sequences = np.random.default_rng([seed, full_pass]).permutation(sequences)
        elif name.startswith("sorted") and self.lengths:
            lengths = np.asarray(self.dataset.lengths("data" if "data" in self.lengths else min(self.lengths)))
            sequences = sequences[np.argsort(lengths[sequences], kind="stable")]
        sequences = np.array_split(sequences[::-1] if name.endswith("reverse") else sequences, partition_epoch)[part]
        if filter_epoch := getattr(self.dataset, "filter_epoch", None):
            sequences = filter_epoch(epoch, sequences)
        # The chunks of a sequence stay together, so that it need not be read once for each.
        ranks = np.full(len(self.dataset), -1)
        ranks[sequences] = np.arange(len(sequences))
        chosen = np.flatnonzero(ranks[self.sequences] >= 0)
        return chosen[np.argsort(ranks[self.sequences[chosen]], kind="stable")]

    def load(self, planned: PlannedBatch, check: Check) -> tuple[Batch, list[str]]:
        """A padded batch and the id of each row."""
        rows = self.sequences[planned.indices].tolist()
        read = {index: self.dataset[index] for index in set(rows)}
        all_ids = self.dataset.ids
        ids = [all_ids[index] for index in rows]
        arrays = {key: [read[index][key] for index in rows] for key in self.keys}
        for key, starts in self.starts.items():
            spans = zip(arrays[key], starts[planned.indices], self.lengths[key][planned.indices], strict=True)
            arrays[key] = [array[start : start + length] for array, start, length in spans]
        return pad_batch(check(arrays, ids), *planned.shape), ids
