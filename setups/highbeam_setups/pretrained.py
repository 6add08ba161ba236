"""Hugging Face models in an experiment: recognising with them as they are, and training them further."""

from collections.abc import Mapping
from typing import Any

from highbeam.config import ExperimentConfig
from highbeam.decoding import Search
from highbeam.files import StrPath
from highbeam.scoring.options import Metrics, ScoringOptions
from highbeam_jobs.features import ExtractFeaturesJob
from highbeam_jobs.hdf import WriteHdfJob
from highbeam_jobs.pretrained import FineTuningConfigJob, ImportPretrainedJob
from highbeam_jobs.scoring import ScoreJob
from highbeam_jobs.search import SearchJob
from highbeam_jobs.training import TrainJob
from highbeam_setups.corpora import Data, Part
from highbeam_sis.api import tk


class Pretrained:
    """A model by its name on the Hub or its folder. `options` are those of `ImportPretrainedJob`.

    whisper = Pretrained("openai/whisper-tiny", language="en")
    score = whisper.score(corpus, Search(beam_size=5), scoring=ScoringOptions(normalization="whisper-english"))
    results.add(score, system="whisper-tiny", corpus="test")
    """

    def __init__(self, source: StrPath | tk.Path, **options: Any) -> None:
        job = ImportPretrainedJob(source, **options)
        self.model, self.vocabulary, self.front_end = job.out_model, job.out_vocabulary, job.out_front_end

    def score(
        self,
        corpus: tk.Path,
        search: Search,
        metrics: Metrics = "wer",
        scoring: ScoringOptions | None = None,
        **job_options: Any,
    ) -> ScoreJob:
        """Search a corpus and score the result. `job_options` are those of `SearchJob`."""
        dataset = {"class": "HDFDataset", "files": list(self._inputs(corpus))}
        return ScoreJob(corpus, SearchJob(self.model, dataset, search, **job_options).out_text, metrics, scoring)

    def prepare(self, train: tk.Path, dev: tk.Path, tests: Mapping[str, tk.Path]) -> Data:
        """Corpora with this model's features and labels. `extern_data` is empty, since the model has its own."""

        def part(name: str, corpus: tk.Path) -> Part:
            return Part(name, corpus, (WriteHdfJob(corpus, self.vocabulary).out_hdf,), self._inputs(corpus))

        parts = tuple(part(name, corpus) for name, corpus in tests.items())
        return Data(part("train", train), part("dev", dev), parts, {}, self.vocabulary, None, self.front_end)

    def fine_tune(self, data: Data, settings: Mapping[str, Any], **job_options: Any) -> TrainJob:
        """Train from this model's weights, on data from `prepare`. `settings` are a training config's."""
        training = ExperimentConfig({"train": data.train.dataset, "dev": data.dev.dataset, **settings})
        return TrainJob(FineTuningConfigJob(self.model, training).out_config, settings["num_epochs"], **job_options)

    def _inputs(self, corpus: tk.Path) -> tuple[tk.Path, ...]:
        return tuple(ExtractFeaturesJob(corpus, self.front_end).out_hdf_files)
