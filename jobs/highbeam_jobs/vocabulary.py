"""Jobs that make a vocabulary. `out_size` is its number of labels, for `extern_data`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from highbeam.data.settings import Units, changed_fields
from highbeam.errors import HighbeamError
from highbeam.files import StrPath
from highbeam_jobs.inputs import InputJob, by_content
from highbeam_sis.api import Task, tk

if TYPE_CHECKING:
    from highbeam.data.vocabulary import Vocabulary


class VocabularyJob(InputJob):
    """What the jobs below share."""

    def declare_outputs(self) -> None:
        self.out_vocabulary = self.output_path("vocabulary.json")
        self.out_size = self.output_var("size")
        self.rqmt = {"cpu": 1, "mem": 4, "time": 2}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def save(self, vocabulary: "Vocabulary") -> None:
        vocabulary.save(self.out_vocabulary.get_path())
        self.out_size.set(vocabulary.size)
        print(f"{vocabulary.size} labels")


class BuildVocabularyJob(VocabularyJob):
    """Learn characters, words or subwords from the given `sides` of a corpus: `text`, `source` or both."""

    def __init__(self, corpus: tk.Path, units: Units, sides: Sequence[str] = ("text",)) -> None:
        self.corpus = corpus
        self.units = units
        self.sides = _checked(sides)
        self.declare_outputs()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        plain = {"units": changed_fields(parsed_args["units"]), "sides": list(parsed_args["sides"])}
        return super().hash(parsed_args | plain)

    def run(self) -> None:
        from highbeam.data.corpus import corpus_texts
        from highbeam.data.learn_vocabulary import learn_vocabulary

        self.save(learn_vocabulary(corpus_texts(self.corpus.get_path(), self.sides), self.units))


class ImportBpeCodesJob(VocabularyJob):
    """The pieces that an existing subword-nmt codes file makes of a corpus."""

    user_files = ("codes",)

    def __init__(self, codes: StrPath | tk.Path, corpus: tk.Path, sides: Sequence[str] = ("text",)) -> None:
        self.codes = by_content(codes)
        self.corpus = corpus
        self.sides = _checked(sides)
        self.declare_outputs()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(parsed_args | {"sides": list(parsed_args["sides"])})

    def run(self) -> None:
        from highbeam.data.corpus import corpus_texts
        from highbeam.data.learn_vocabulary import vocabulary_from_codes

        self.save(vocabulary_from_codes(self.codes.get_path(), corpus_texts(self.corpus.get_path(), self.sides)))


class ImportSentencePieceJob(VocabularyJob):
    """The pieces of an existing SentencePiece model."""

    user_files = ("model",)

    def __init__(self, model: StrPath | tk.Path) -> None:
        self.model = by_content(model)
        self.declare_outputs()

    def run(self) -> None:
        from highbeam.data.learn_vocabulary import vocabulary_from_sentencepiece

        self.save(vocabulary_from_sentencepiece(self.model.get_path()))


class HdfVocabularyJob(VocabularyJob):
    """The labels that one of RETURNN's HDF files lists for `key`."""

    user_files = ("hdf",)

    def __init__(self, hdf: StrPath | tk.Path, key: str = "classes", end_label: int | None = 0) -> None:
        self.hdf = by_content(hdf)
        self.key = key
        self.end_label = end_label
        self.declare_outputs()

    def run(self) -> None:
        from highbeam.data.hdf_corpus import hdf_vocabulary

        self.save(hdf_vocabulary(self.hdf.get_path(), self.key, self.end_label))


def _checked(sides: Sequence[str]) -> tuple[str, ...]:
    if not sides or not set(sides) <= {"text", "source"}:
        raise HighbeamError(f"'sides' must list 'text', 'source' or both, not {sides!r}.")
    return tuple(sides)
