"""Jobs that bring users' data into our corpus format."""

from collections.abc import Iterator
from typing import Any

from highbeam.files import StrPath
from highbeam_jobs.inputs import by_content
from highbeam_sis.api import Job, Task, tk


class SplitLexiconJob(Job):
    """Split a dictionary in the CMU format by word. `limit` caps the number of words in each part.

    Training has one utterance per pronunciation; dev and test have one per word, with its alternatives.
    """

    def __init__(
        self,
        lexicon: StrPath | tk.Path,
        dev_share: float = 0.016,
        test_share: float = 0.048,
        remove_stress: bool = True,
        limit: int | None = None,
    ) -> None:
        self.lexicon = by_content(lexicon)
        self.dev_share = dev_share
        self.test_share = test_share
        self.remove_stress = remove_stress
        self.limit = limit
        self.out_corpora = {part: self.output_path(f"{part}.jsonl") for part in ("train", "dev", "test")}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(parsed_args | {"lexicon": by_content(parsed_args["lexicon"])})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from highbeam.data.corpus import write_corpus
        from highbeam.data.readers.lexicon import (
            each_pronunciation,
            each_word,
            read_lexicon,
            sample_lexicon,
            split_lexicon,
        )

        lexicon = read_lexicon(self.lexicon.get_path(), self.remove_stress)
        for part, words in split_lexicon(lexicon, self.dev_share, self.test_share).items():
            utterances = each_pronunciation if part == "train" else each_word
            count = write_corpus(self.out_corpora[part].get_path(), utterances(sample_lexicon(words, self.limit)))
            print(f"{part}: {count} utterances")
