"""A dataset as padded batches of a few shapes, for programs that do not train."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from highbeam.batch import Batch, pad_batch
from highbeam.data.batching import BatchLimits, Costs, PlannedBatch, plan_inference, prefetch
from highbeam.data.dataset import Dataset
from highbeam.decoding.options import BATCH_SIZE, MAX_SEQS
from highbeam.errors import HighbeamError, suggest
from highbeam.network.extern_data import Input

LIMITS = BatchLimits(MAX_SEQS, BATCH_SIZE)
_COMPILE_SECONDS = 5.0


class Loaded(NamedTuple):
    batch: Batch
    ids: list[str]
    positions: list[int]  # of each row among the chosen sequences


class Batches:
    """Each of the `chosen` sequences once, by default all, and those of like length together.

    `work` is the multiply-adds per frame, from which follows how many shapes are worth compiling.
    """

    def __init__(
        self,
        dataset: Dataset,
        inputs: Mapping[str, Input],
        limits: BatchLimits,
        work: int,
        chosen: Sequence[int] | None = None,
    ) -> None:
        for key in (key for key in inputs if key not in dataset.keys):
            raise HighbeamError(f"The network reads {key!r}, which the data lacks. {suggest(key, dataset.keys)}")
        self._dataset, self._inputs = dataset, inputs
        self._chosen = np.arange(len(dataset)) if chosen is None else np.asarray(chosen, int)
        lengths = {key: every[self._chosen] for key in inputs if (every := dataset.lengths(key)) is not None}
        costs = Costs(Costs.frame_seconds(work, 1), _COMPILE_SECONDS)
        self._plan = plan_inference(lengths, len(self), limits, costs)
        frames = max((int(each.sum()) for each in lengths.values()), default=len(self))
        compilations = frames * costs.seconds_per_frame / _COMPILE_SECONDS
        self.worth_compiling = compilations > 1
        # Narrowing saved a sixth of a G2P search, and compiles each shape's loop once more.
        self.worth_narrowing = compilations > 6 * len({str(planned.shape) for planned in self._plan})

    def __len__(self) -> int:
        return len(self._chosen)

    def load(self, bar: tqdm) -> Iterator[Loaded]:
        """The batches, read ahead. The bar counts their sequences."""
        for loaded in prefetch(self._load, self._plan):
            yield loaded
            bar.update(len(loaded.ids))

    def _load(self, planned: PlannedBatch) -> Loaded:
        indices, all_ids = self._chosen[planned.indices].tolist(), self._dataset.ids
        ids, sequences = [all_ids[index] for index in indices], [self._dataset[index] for index in indices]
        arrays = {key: given.check([each[key] for each in sequences], ids) for key, given in self._inputs.items()}
        return Loaded(pad_batch(arrays, *planned.shape), ids, planned.indices.tolist())
