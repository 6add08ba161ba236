"""New corpora from existing ones."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from highbeam.data.corpus import Utterance, part_of, stable_fraction, stream_corpus, write_corpus
from highbeam.errors import HighbeamError
from highbeam.files import StrPath


def perturb_speed(corpus: StrPath, speeds: Sequence[float]) -> Iterator[Utterance]:
    """Each utterance at each speed, which changes tempo and pitch alike. Ids get Kaldi's prefix, as in `sp0.9-`."""
    for utterance in stream_corpus(corpus):
        for speed in speeds:
            name = utterance.id if speed == 1 else f"sp{speed:g}-{utterance.id}"
            yield utterance._replace(id=name, speed=utterance.speed * speed)


def sample_corpus(corpus: StrPath, size: int) -> Iterator[Utterance]:
    """At most `size` utterances, always the same ones, in their order."""
    ids = (utterance.id for utterance in stream_corpus(corpus))
    kept = set(heapq.nsmallest(size, ids, key=lambda name: stable_fraction(name, b"sample")))
    return (utterance for utterance in stream_corpus(corpus) if utterance.id in kept)


def split_corpus(
    corpus: StrPath, paths: Mapping[str, StrPath], dev_share: float, test_share: float, by: str
) -> dict[str, int]:
    """Write `train`, `dev` and `test`, and count them. Utterances that agree in the field `by` stay together."""

    def part(utterance: Utterance) -> str:
        value = getattr(utterance, by)
        if value is None:
            raise HighbeamError(f"{corpus}: cannot split by {by}, since {utterance.id!r} has none.")
        return part_of(value, dev_share, test_share)

    counts = {}
    for name, path in paths.items():
        counts[name] = write_corpus(path, (utterance for utterance in stream_corpus(corpus) if part(utterance) == name))
        if not counts[name]:
            raise HighbeamError(f"{corpus}: splitting by {by} leaves {name} empty. Change the shares, or add data.")
    return counts
