"""A dataset as padded batches of a few shapes, for programs that do not train."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from highbeam.batch import Batch, pad_batch
from highbeam.data.batching import BatchLimits, Costs, PlannedBatch, plan_inference, prefetch
from highbeam.data.dataset import Dataset
from highbeam.errors import HighbeamError, suggest
from highbeam.model import Model
from highbeam.progress import progress_bar

_COMPILE_SECONDS = 5.0


class Loaded(NamedTuple):
    batch: Batch
    ids: list[str]
    positions: list[int]  # of each row among the chosen sequences


class Batches:
    """Every sequence once, those of like length together. `uses` says how often a frame meets each parameter."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        keys: Sequence[str],
        limits: BatchLimits,
        *,
        uses: float = 1.0,
        chosen: Sequence[int] | None = None,
    ) -> None:
        for key in (key for key in keys if key not in dataset.keys):
            raise HighbeamError(f"The network reads {key!r}, which the data lacks. {suggest(key, dataset.keys)}")
        self._model, self._dataset, self._keys = model, dataset, keys
        self._chosen = np.arange(len(dataset)) if chosen is None else np.asarray(chosen, int)
        lengths = {key: every[self._chosen] for key in keys if (every := dataset.lengths(key)) is not None}
        parameters = sum(variable.shape.num_elements() for variable in model.parameters.values())
        costs = Costs(Costs.frame_seconds(parameters, uses), _COMPILE_SECONDS)
        self.plan = plan_inference(lengths, len(self), limits, costs)

    def __len__(self) -> int:
        return len(self._chosen)

    def load(self, description: str) -> Iterator[Loaded]:
        """The batches, read ahead, under a progress bar."""
        with progress_bar(description, len(self)) as bar:
            for loaded in prefetch(self._load, self.plan):
                yield loaded
                bar.update(len(loaded.ids))

    def _load(self, planned: PlannedBatch) -> Loaded:
        indices = self._chosen[planned.indices].tolist()
        all_ids = self._dataset.ids
        ids, sequences = [all_ids[index] for index in indices], [self._dataset[index] for index in indices]
        arrays = self._model.check_sequences({key: [each[key] for each in sequences] for key in self._keys}, ids)
        return Loaded(pad_batch(arrays, *planned.shape), ids, planned.indices.tolist())
