"""The job that writes a corpus's labels as HDF."""

from collections.abc import Iterator

from highbeam_sis.api import Job, Task, tk


class WriteHdfJob(Job):
    """Write each target, with its end label, as `classes`, and given a vocabulary each source as `data`."""

    def __init__(self, corpus: tk.Path, target_vocabulary: tk.Path, source_vocabulary: tk.Path | None = None) -> None:
        self.corpus = corpus
        self.target_vocabulary = target_vocabulary
        self.source_vocabulary = source_vocabulary
        self.out_hdf = self.output_path("data.hdf")
        self.rqmt = {"cpu": 1, "mem": 2, "time": 4}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from highbeam.data.front_end import load_front_end
        from highbeam.data.prepare import corpus_to_hdf
        from highbeam.data.vocabulary import load_vocabulary

        front_end = None if self.source_vocabulary is None else load_front_end(self.source_vocabulary.get_path())
        vocabulary = load_vocabulary(self.target_vocabulary.get_path())
        corpus_to_hdf(self.corpus.get_path(), self.out_hdf.get_path(), front_end, vocabulary)
