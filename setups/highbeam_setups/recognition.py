"""From a training to rows of results: search, score, and add to the table."""

from collections.abc import Mapping
from typing import Any

from highbeam.decoding import Search
from highbeam.scoring.options import Metrics, ScoringOptions
from highbeam_jobs.model import MakeModelJob
from highbeam_jobs.scoring import ScoreJob
from highbeam_jobs.search import SearchJob
from highbeam_jobs.training import TrainJob
from highbeam_setups.corpora import Data, Part
from highbeam_setups.results import Results
from highbeam_sis.api import tk


class Recognizer:
    """One trained system, and how its output is scored.

    lstm = Recognizer("lstm", training, data, results, metrics="wer")
    lstm.recognize(data.test, Search(beam_size=12))

    The weights are those of `epoch`, by default the last, or of a chosen or averaged `checkpoint`.
    `job_options` go to each search job: `shards`, `max_seqs`, `batch_size` and `rqmt`.
    """

    def __init__(
        self,
        system: str,
        training: TrainJob,
        data: Data,
        results: Results,
        *,
        metrics: Metrics = "wer",
        scoring: ScoringOptions | None = None,
        epoch: int | tk.Variable | None = None,
        checkpoint: tk.Path | None = None,
        job_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.data, self.results, self.metrics, self.scoring = data, results, metrics, scoring
        self.job_options = dict(job_options or {})
        if checkpoint is None:
            epoch = epoch or training.num_epochs
            checkpoint = training.out_checkpoints[epoch]
        self.model = MakeModelJob(training.config, checkpoint, data.target_vocabulary, data.front_end, epoch).out_model
        self._row: dict[str, Any] = {"system": system, "training": training, "epoch": epoch, "checkpoint": checkpoint}

    def recognize(self, part: Part, search: Search, name: str | None = None, baseline: bool = False) -> SearchJob:
        """Search and score a corpus, and add the row. `name` replaces the one that the search gives itself."""
        job = SearchJob(self.model, part.dataset, search, **self.job_options)
        score = ScoreJob(part.corpus, job.out_text, self.metrics, self.scoring)
        name = name or search.describe()
        self.results.add(
            score, corpus=part.name, search=name, attention=job.out_attention, baseline=baseline, **self._row
        )
        return job
