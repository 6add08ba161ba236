"""CTC by enumerating every path."""

import itertools
from collections import defaultdict

import numpy as np

from highbeam.batch import Stream
from tests.search.toy import log_softmax, sequences


def posteriors(seed, lengths, labels):
    """Random log probabilities with NaN in the padding."""
    values = log_softmax(2 * np.random.default_rng(seed).normal(size=[len(lengths), max(lengths), labels]))
    values[np.arange(max(lengths)) >= np.array(lengths)[:, None]] = np.nan
    return Stream(values.astype(np.float32), np.array(lengths, np.int32))


def ctc_paths(log_probs, row, blank):
    """{labels: [(score, path), ...]} for one sequence."""
    frames = log_probs.values[row, : log_probs.lengths[row]].astype(np.float64)
    paths = defaultdict(list)
    for path in sequences(range(frames.shape[1]), [len(frames)]):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        paths[labels].append((frames[np.arange(len(path)), path].sum(), path))
    return paths


def ctc_sums(log_probs, row, blank):
    paths = ctc_paths(log_probs, row, blank)
    return {labels: np.logaddexp.reduce([score for score, _ in each]) for labels, each in paths.items()}
