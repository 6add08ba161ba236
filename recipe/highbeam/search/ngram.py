"""A back-off n-gram model as arrays, and as a decoder over labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from highbeam.errors import HighbeamError
from highbeam.files import StrPath, atomic_path
from highbeam.search.decoder import Nest, Outcome, Proposal, Step, Tensor
from highbeam.search.nests import batch_size
from highbeam.search.trie import ROOT, Trie

UNKNOWN, START, END = range(3)
SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
_FORMAT, _VERSION = "highbeam-ngrams", 1


class Ngrams(NamedTuple):
    """Arrays to pass into a compiled search. Each n-gram is a node, and scores are natural logarithms.

    A history is known by its *contexts* [..., order]: the nodes of its last 0, 1, ... words.
    """

    trie: Trie
    log_probs: Tensor  # [nodes]
    backoffs: Tensor  # [nodes]
    unigrams: Tensor  # [words]
    start: Tensor  # the contexts of an empty sentence

    def initial_contexts(self, memory: Nest, beam_size: int) -> Tensor:
        return tf.broadcast_to(self.start, [batch_size(memory), beam_size, self.start.shape[0]])

    def follow(self, contexts: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The log probability of one word per history, and the contexts after it."""
        ngrams = self.trie.child(contexts, words[..., None])
        is_listed, listed, backoffs = (
            ngrams != self.trie.absent,
            tf.gather(self.log_probs, ngrams),
            tf.gather(self.backoffs, contexts),
        )
        log_prob = listed[..., 0]
        for length in range(1, contexts.shape[-1]):
            log_prob = tf.where(is_listed[..., length], listed[..., length], log_prob + backoffs[..., length])
        return log_prob, tf.concat([tf.fill([*words.shape, 1], ROOT), ngrams[..., :-1]], -1)

    def distribution(self, contexts: Tensor) -> Tensor:
        """The log probability of every word, [batch, beam, words]."""
        log_probs = tf.broadcast_to(self.unigrams, [*contexts.shape[:2], self.unigrams.shape[0]])
        for nodes in tf.unstack(contexts, axis=2)[1:]:
            log_probs = self.trie.spread(nodes, self.log_probs, log_probs + tf.gather(self.backoffs, nodes)[..., None])
        return log_probs


@dataclass(frozen=True)
class NgramModel:
    """An n-gram model on the host. `words` starts with `SPECIAL_WORDS`."""

    words: list[str]
    ngrams: Ngrams

    def word_ids(self, words: Sequence[str]) -> np.ndarray:
        """The model's number for each word, or that of <unk>. If most are unknown, the vocabularies do not match."""
        known = {word: number for number, word in enumerate(self.words)}
        missing = [word for word in words if word not in known]
        if 2 * len(missing) > len(words):
            raise HighbeamError(
                f"The language model lacks {len(missing)} of {len(words)} words or labels, such as {missing[:3]}. "
                f"It has {self.words[len(SPECIAL_WORDS) :][:3]}. Check case and subword units."
            )
        return np.array([known.get(word, UNKNOWN) for word in words], np.int32)

    def label_words(self, labels: Sequence[str], end_label: int | None = 0) -> np.ndarray:
        """`word_ids` for the labels of a vocabulary, with </s> for the end label."""
        return self.word_ids([SPECIAL_WORDS[END] if label == end_label else text for label, text in enumerate(labels)])

    def save(self, path: StrPath) -> None:
        """Write a file that `load` reads far faster than ARPA text."""
        arrays = self.ngrams._asdict() | self.ngrams.trie._asdict()
        del arrays["trie"]
        arrays["words"] = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        with atomic_path(path) as draft:
            save_file(arrays, draft, {"format": _FORMAT, "version": str(_VERSION)})

    @classmethod
    def load(cls, path: StrPath) -> "NgramModel":
        try:
            with safe_open(path, "numpy") as file:
                header = file.metadata() or {}
                if header.get("format") != _FORMAT:
                    raise HighbeamError(f"{path}: not a saved n-gram model.")
                if int(header["version"]) > _VERSION:
                    raise HighbeamError(f"{path}: {_FORMAT} version {header['version']} needs a newer highbeam.")
                trie = Trie(*map(file.get_tensor, Trie._fields))
                ngrams = Ngrams(trie, *map(file.get_tensor, Ngrams._fields[1:]))
                return cls(file.get_tensor("words").tobytes().decode().split("\n"), ngrams)
        except (SafetensorError, OSError) as error:
            raise HighbeamError(f"{path}: cannot be read as a saved n-gram model ({error}).") from None


@dataclass(frozen=True)
class LabelLm:
    """An n-gram model whose words are the labels. `words` [labels] is from `NgramModel.label_words`."""

    ngrams: Ngrams
    words: Tensor

    def initial_state(self, memory: Nest, beam_size: int) -> Tensor:
        return self.ngrams.initial_contexts(memory, beam_size)

    def before_step(self, state: Tensor, step: Step) -> Proposal:
        log_probs = tf.gather(self.ngrams.distribution(state), self.words, axis=2)
        return Proposal(log_probs, state, never_gains=True)

    def after_step(self, state: Tensor, step: Step) -> Outcome:
        return Outcome(self.ngrams.follow(state, tf.gather(self.words, step.labels))[1])
