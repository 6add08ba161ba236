"""From a corpus to the HDF files that training and search read."""

from collections.abc import Iterator

import numpy as np

from highbeam.data.corpus import count_utterances, stream_corpus
from highbeam.data.front_end import FrontEnd, TextFrontEnd
from highbeam.data.hdf import INPUT_KEY, write_hdf
from highbeam.data.vocabulary import Vocabulary
from highbeam.files import StrPath
from highbeam.progress import progress_bar

TARGET_KEY = "classes"


def encode_target(text: str, vocabulary: Vocabulary) -> np.ndarray:
    """The labels of a text, followed by the end label."""
    labels = vocabulary.encode(text)
    if vocabulary.end_label is not None:
        labels.append(vocabulary.end_label)
    return np.array(labels, np.int32)


def corpus_to_hdf(
    corpus: StrPath,
    path: StrPath,
    front_end: FrontEnd | None,
    vocabulary: Vocabulary | None,
    shard: int = 0,
    shards: int = 1,
) -> None:
    """Write `data` if there is a front end and `classes` if there is a vocabulary. Nothing is filtered.

    Shards are consecutive stretches of the corpus, so their files in order keep its order.
    """
    total = count_utterances(corpus)
    first, stop = total * shard // shards, total * (shard + 1) // shards

    def sequences() -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        with progress_bar("Writing HDF", stop - first) as bar:
            for utterance in stream_corpus(corpus, first, stop):
                arrays = {}
                if front_end is not None:
                    arrays[INPUT_KEY] = front_end(utterance)
                if vocabulary is not None:
                    arrays[TARGET_KEY] = encode_target(utterance.text, vocabulary)
                yield utterance.id, arrays
                bar.update()

    label_counts = {INPUT_KEY: front_end.vocabulary.size} if isinstance(front_end, TextFrontEnd) else {}
    if vocabulary is not None:
        label_counts[TARGET_KEY] = vocabulary.size
    write_hdf(path, sequences(), label_counts)
