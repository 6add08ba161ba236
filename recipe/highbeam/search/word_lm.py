"""An n-gram model over words as a decoder over labels, through a lexicon of spellings."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search.decoder import Nest, Outcome, Proposal, Step, Tensor
from highbeam.search.logspace import IMPOSSIBLE
from highbeam.search.ngram import END, UNKNOWN, NgramModel, Ngrams
from highbeam.search.options import Scale
from highbeam.search.trie import ROOT, Trie

_NO_WORD = -1
_LEAST_OUTLOOK = -99 * np.log(10)  # what ARPA files write for "never"


class Lexicon(NamedTuple):
    """Arrays to pass into a compiled search."""

    trie: Trie
    words: Tensor  # [nodes]: the language model's word that is spelled there
    outlooks: Tensor  # [nodes]: the best unigram score of a word that starts so
    is_separator: Tensor  # bool [labels]
    begins_word: Tensor  # bool [labels]
    ends_word: Tensor  # bool [labels]


def build_lexicon(
    model: NgramModel,
    spellings: Iterable[tuple[str, Sequence[int]]],
    label_count: int,
    *,
    separators: Collection[int] = (),
    first_labels: Collection[int] = (),
    last_labels: Collection[int] = (),
) -> Lexicon:
    """A lexicon from (word, labels) pairs. A word may have several spellings, but a spelling only one word.

    Words are divided by `separators` (a space), before `first_labels` ("▁the") or after `last_labels` (no "@@").
    """
    separators, first_labels, last_labels = kinds = [set(kind) for kind in (separators, first_labels, last_labels)]
    if not any(kinds):
        raise HighbeamError("A lexicon needs separators, first_labels or last_labels, to know where words end.")
    word_of: dict[tuple[int, ...], str] = {}
    for word, labels in spellings:
        if not labels or min(labels) < 0 or max(labels) >= label_count:
            raise HighbeamError(
                f"The lexicon spells {word!r} as {list(labels)}, but labels are 0 to {label_count - 1}."
            )
        if (
            separators.intersection(labels)
            or first_labels.intersection(labels[1:])
            or last_labels.intersection(labels[:-1])
        ):
            raise HighbeamError(f"The lexicon spells {word!r} as {list(labels)}, which holds a word boundary.")
        if word_of.setdefault(tuple(labels), word) != word:
            raise HighbeamError(f"The lexicon spells {word_of[tuple(labels)]!r} and {word!r} alike. Keep one of them.")
    if not word_of:
        raise HighbeamError("The lexicon has no words.")

    prefixes = {spelling[:length] for spelling in word_of for length in range(len(spelling) + 1)}
    node_of = {prefix: node for node, prefix in enumerate(sorted(sorted(prefixes), key=len))}
    parents, symbols, depths = np.array([(node_of[each[:-1]], each[-1], len(each)) for each in node_of if each]).T
    trie = Trie.from_edges(parents, symbols)
    words = np.full(trie.absent + 1, _NO_WORD, np.int32)
    words[[node_of[spelling] for spelling in word_of]] = model.word_ids(list(word_of.values()))

    outlooks = (
        np.where(words == _NO_WORD, -np.inf, model.ngrams.unigrams[words]).clip(_LEAST_OUTLOOK).astype(np.float32)
    )
    for depth in range(depths[-1], 1, -1):
        level = slice(*np.searchsorted(depths, [depth, depth + 1]))
        np.maximum.at(outlooks, parents[level], outlooks[1:][level].copy())
    outlooks[ROOT] = 0
    return Lexicon(trie, words, outlooks, *(np.isin(np.arange(label_count), list(kind)) for kind in kinds))


class _Spelling(NamedTuple):
    contexts: Tensor  # of the words that are closed
    node: Tensor  # [batch, beam]: the open word so far
    is_whole: Tensor  # [batch, beam]: its last label was one that ends words


@dataclass(frozen=True)
class WordLm:
    """Scores a word when the next one begins. Until then its outlook stands in, so that pruning is fair.

    A word outside the lexicon scores as <unk> less `unknown_penalty`, or is ruled out if that is None.
    """

    ngrams: Ngrams
    lexicon: Lexicon
    end_label: int = 0
    unknown_penalty: Scale = 10.0
    word_reward: Scale = 0.0

    def initial_state(self, memory: Nest, beam_size: int) -> _Spelling:
        contexts = self.ngrams.initial_contexts(memory, beam_size)
        return _Spelling(contexts, tf.fill(contexts.shape[:2], ROOT), tf.zeros(contexts.shape[:2], tf.bool))

    def before_step(self, state: _Spelling, step: Step) -> Proposal:
        lexicon, labels = self.lexicon, tf.range(self.lexicon.is_separator.shape[0])
        closing, contexts = self._close_word(state)
        ending, _ = self.ngrams.follow(contexts, tf.fill(state.node.shape, END))
        first_nodes = lexicon.trie.child(tf.fill(labels.shape, ROOT), labels)
        opening = tf.where(lexicon.is_separator, 0.0, self._outlook(first_nodes))
        anew = closing[..., None] + tf.where(labels == self.end_label, ending[..., None], opening)

        is_open = (state.node != ROOT) & ~state.is_whole
        unknown = tf.fill(anew.shape, self._outlook(tf.constant(lexicon.trie.absent)))
        going_on = lexicon.trie.spread(tf.where(is_open, state.node, lexicon.trie.absent), lexicon.outlooks, unknown)
        scores = tf.where(is_open[..., None] & ~self._is_boundary(labels), going_on, anew)
        paid = self._outlook(state.node)[..., None]
        return Proposal(tf.where(paid == IMPOSSIBLE, IMPOSSIBLE, scores - paid), (state, contexts))

    def after_step(self, state: Nest, step: Step) -> Outcome:
        old, closed_contexts = state
        closes = old.is_whole | self._is_boundary(step.labels)
        node = self.lexicon.trie.child(tf.where(closes, ROOT, old.node), step.labels)
        spelling = _Spelling(
            contexts=tf.where(closes[..., None], closed_contexts, old.contexts),
            node=tf.where(tf.gather(self.lexicon.is_separator, step.labels), ROOT, node),
            is_whole=tf.gather(self.lexicon.ends_word, step.labels),
        )
        return Outcome(spelling)

    def _close_word(self, state: _Spelling) -> tuple[Tensor, Tensor]:
        """The score of the open word, if there is one, and the contexts after it."""
        word = tf.gather(self.lexicon.words, state.node)
        score, contexts = self.ngrams.follow(state.contexts, tf.where(word == _NO_WORD, UNKNOWN, word))
        score += self.word_reward + tf.where(word == _NO_WORD, self._unknown_score(), 0.0)
        is_empty = state.node == ROOT
        return tf.where(is_empty, 0.0, score), tf.where(is_empty[..., None], state.contexts, contexts)

    def _is_boundary(self, labels: Tensor) -> Tensor:
        return tf.gather(self.lexicon.is_separator | self.lexicon.begins_word, labels) | (labels == self.end_label)

    def _outlook(self, nodes: Tensor) -> Tensor:
        unknown = self.ngrams.unigrams[UNKNOWN] + self._unknown_score()
        return tf.where(nodes == self.lexicon.trie.absent, unknown, tf.gather(self.lexicon.outlooks, nodes))

    def _unknown_score(self) -> Scale:
        return IMPOSSIBLE if self.unknown_penalty is None else -self.unknown_penalty
