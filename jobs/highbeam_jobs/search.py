"""Searching a corpus with a model directory."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from highbeam.decoding import Search
from highbeam.files import write_text
from highbeam_sis.api import Job, Task, tk


def resolved(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: resolved(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(resolved, value))
    return value.get() if isinstance(value, tk.AbstractPath) else value


class SearchJob(Job):
    """Search each sequence of `dataset`, a spec such as a corpus part's, in `shards` array tasks."""

    def __init__(
        self,
        model: tk.Path,
        dataset: Mapping[str, Any],
        search: Search,
        *,
        shards: int = 1,
        max_seqs: int = 128,
        batch_size: int = 20_000,
        rqmt: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.dataset, self.search = model, dataset, search
        self.shards, self.max_seqs, self.batch_size = shards, max_seqs, batch_size

        self.out_text = self.output_path("hypotheses.txt")
        self.out_n_best = self.output_path("n-best.jsonl")
        self.out_attention = None

        self.rqmt = {"cpu": 2, "mem": 4, "time": 4, **(rqmt or {})}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        hashed = {name: parsed_args[name] for name in ("model", "dataset")}
        return super().hash({**hashed, "search": parsed_args["search"].given()})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt, args=range(self.shards))

    def run(self, shard: int) -> None:
        from highbeam.data.batching import BatchLimits
        from highbeam.decoding.searcher import Searcher
        from highbeam.decoding.transcripts import read_n_best, text_lines, write_n_best
        from highbeam.returnn.datasets import open_returnn_dataset

        dataset = open_returnn_dataset(resolved(self.dataset))
        searcher = Searcher(self.model.get_path(), self.search.mapped(resolved))
        limits = BatchLimits(self.max_seqs, self.batch_size)
        files = [f"shard-{number + 1}-of-{self.shards}.jsonl" for number in range(self.shards)]
        write_n_best(files[shard], searcher.search(dataset, limits, range(shard, len(dataset), self.shards)))
        if all(map(os.path.exists, files)):
            parts = [read_n_best(file) for file in files]
            transcripts = [next(parts[index % self.shards]) for index in range(len(dataset))]
            write_n_best(self.out_n_best.get_path(), transcripts)
            write_text(self.out_text.get_path(), text_lines(transcripts))
