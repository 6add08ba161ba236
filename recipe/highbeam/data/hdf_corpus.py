"""References and a vocabulary from the labels in HDF files that another tool wrote."""

from collections.abc import Iterator, Sequence

from highbeam.data.bpe import CONTINUED
from highbeam.data.corpus import Utterance
from highbeam.data.hdf import HDFDataset, stored_labels
from highbeam.data.vocabulary import BytePairs, Characters, Vocabulary, Words
from highbeam.files import StrPath


def hdf_vocabulary(path: StrPath, key: str, end_label: int | None) -> Vocabulary:
    """Subwords if a label ends with `@@`, characters if one is a space, else words."""
    labels = stored_labels(path, key)
    if any(label.endswith(CONTINUED) for label in labels):
        return BytePairs(labels, codes=[], unknown=None, end_label=end_label)
    return (Characters if " " in labels else Words)(labels, unknown=None, end_label=end_label)


def hdf_references(files: Sequence[StrPath], key: str, vocabulary: Vocabulary) -> Iterator[Utterance]:
    dataset = HDFDataset(files)
    dataset.lengths(key)  # refuses an unknown key
    for index, name in enumerate(dataset.ids):
        yield Utterance(name, vocabulary.decode(dataset[index][key].tolist()))
