"""Searching a dataset with a model directory."""

from collections.abc import Sequence

import tensorflow as tf

from highbeam.data.batching import BatchLimits
from highbeam.data.dataset import Dataset
from highbeam.decoding.batches import Batches
from highbeam.decoding.options import Search
from highbeam.decoding.transcripts import Candidate, Transcript
from highbeam.files import StrPath
from highbeam.model_directory import ModelDirectory
from highbeam.network import SearchSettings
from highbeam.search import hypotheses


class Searcher:
    def __init__(self, model: StrPath, search: Search) -> None:
        self.directory, self.options = ModelDirectory(model), search
        self.model = self.directory.load_model()
        settings = SearchSettings({k: v for k, v in search.library_options().items() if k != "keep_attention"})
        self._program = tf.function(
            lambda batch: self.model.search_program(batch, settings), jit_compile=True, autograph=False
        )

    def search(self, dataset: Dataset, limits: BatchLimits, chosen: Sequence[int] | None = None) -> list[Transcript]:
        keys, vocabulary = self.model.input_keys("search"), self.directory.target_vocabulary
        batches = Batches(self.model, dataset, keys, limits, uses=self.options.beam_size or 1, chosen=chosen)
        found = {}
        for batch, ids, positions in batches.load("search"):
            result, report = self._program(batch)
            self.model.inspect(report, ids)
            for position, name, best in zip(positions, ids, hypotheses(result, ids=ids), strict=True):
                found[position] = Transcript(name, [Candidate(vocabulary.decode(h.labels), *h) for h in best])
        return [found[position] for position in range(len(batches))]
