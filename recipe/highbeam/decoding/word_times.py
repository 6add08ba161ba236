"""From the frames of aligned labels to the times of words."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from highbeam.data.front_end import AudioFrontEnd, FrontEnd
from highbeam.data.vocabulary import Vocabulary
from highbeam.decoding.transcripts import Word
from highbeam.errors import HighbeamError
from highbeam.search import Alignment


def frame_seconds(front_end: FrontEnd | None) -> float:
    """The time from one input frame to the next."""
    features = front_end.features if isinstance(front_end, AudioFrontEnd) else None
    if features and features.kind != "raw":
        return features.step * features.join_frames
    if features and features.sample_rate:
        return features.join_frames / features.sample_rate
    raise HighbeamError("The model's front end gives no frame rate, so the option word_times needs frame_seconds.")


def timed_words(
    labels: Sequence[int], alignment: Alignment, frames: int, seconds: float, vocabulary: Vocabulary
) -> list[Word]:
    """The words of one utterance, whose `seconds` the alignment divides into `frames`.

    A word's confidence is the geometric mean of its labels' posteriors. If there were too few frames to align the
    labels, they get equal shares of the time and confidence 0.
    """
    starts, ends, scores = alignment.starts, alignment.ends, alignment.label_scores
    if not math.isfinite(alignment.scores):
        frames = len(labels)
        starts, ends, scores = np.arange(frames), np.arange(frames) + 1, np.full(frames, -math.inf)
    step = seconds / max(frames, 1)
    return [
        Word(
            text,
            round(float(starts[first] * step), 3),
            round(float(ends[last] * step), 3),
            round(math.exp(scores[first : last + 1].mean()), 3),
        )
        for text, first, last in _word_spans(labels, vocabulary)
    ]


def _word_spans(labels: Sequence[int], vocabulary: Vocabulary) -> Iterator[tuple[str, int, int]]:
    """Each word with its first and last label. Only the vocabulary knows how its labels join, so ask it."""
    words: list[str] = []
    first = last = 0
    for index in range(len(labels)):
        longer = vocabulary.decode(labels[first : index + 1]).split()
        if words and len(longer) > len(words):
            yield from ((word, first, last) for word in words)
            first, longer = index, vocabulary.decode(labels[index : index + 1]).split()
        if not longer:
            first = index + 1
        elif longer != words or first == index:
            last = index
        words = longer
    yield from ((word, first, last) for word in words)
