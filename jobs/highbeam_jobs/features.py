"""Jobs that turn recordings into features."""

from collections.abc import Iterator
from typing import Any

from highbeam.data.settings import AudioFeatures, changed_fields
from highbeam.errors import HighbeamError
from highbeam_sis.api import Job, Task, tk


class AudioFrontEndJob(Job):
    """Store feature settings with their normalisation: `global`, `utterance` or None.

    Global statistics come from at most `max_utterances`, spread evenly over the corpus.
    """

    def __init__(
        self, corpus: tk.Path, features: AudioFeatures, normalization: str | None = "global", max_utterances: int = 5000
    ) -> None:
        if normalization not in ("global", "utterance", None):
            raise HighbeamError(f"'normalization' must be 'global', 'utterance' or None, not {normalization!r}.")
        self.corpus = corpus
        self.features = features
        self.normalization = normalization
        self.max_utterances = max_utterances
        self.out_front_end = self.output_path("front-end.json")
        self.rqmt = {"cpu": 1, "mem": 2, "time": 2}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        relevant = parsed_args | {"features": changed_fields(parsed_args["features"])}
        if relevant["normalization"] != "global":
            del relevant["corpus"], relevant["max_utterances"]
        return super().hash(relevant)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from highbeam.data.corpus import count_utterances, stream_corpus
        from highbeam.data.front_end import PER_UTTERANCE, AudioFrontEnd, fit_front_end

        if self.normalization == "global":
            corpus = self.corpus.get_path()
            step = max(1, -(-count_utterances(corpus) // self.max_utterances))
            front_end = fit_front_end(self.features, stream_corpus(corpus, step=step))
        elif self.normalization == "utterance":
            front_end = AudioFrontEnd(self.features, PER_UTTERANCE, PER_UTTERANCE)
        else:
            front_end = AudioFrontEnd(self.features)
        front_end.save(self.out_front_end.get_path())


class ExtractFeaturesJob(Job):
    """Write a corpus's features as `data` in `shards` HDF files, one per array task."""

    def __init__(self, corpus: tk.Path, front_end: tk.Path, shards: int = 1) -> None:
        if shards < 1:
            raise HighbeamError(f"'shards' must be at least 1, not {shards}.")
        self.corpus = corpus
        self.front_end = front_end
        self.out_hdf_files = [self.output_path(f"features.{shard + 1}.hdf") for shard in range(shards)]
        self.rqmt = {"cpu": 1, "mem": 2, "time": 4}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt, args=list(range(len(self.out_hdf_files))))

    def run(self, shard: int) -> None:
        from highbeam.data.front_end import load_front_end
        from highbeam.data.prepare import corpus_to_hdf

        corpus_to_hdf(
            self.corpus.get_path(),
            self.out_hdf_files[shard].get_path(),
            load_front_end(self.front_end.get_path()),
            vocabulary=None,
            shard=shard,
            shards=len(self.out_hdf_files),
        )
