"""Each metric as a row of counts per utterance and a formula over their sums, which is all that resampling needs."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from highbeam.errors import HighbeamError, suggest
from highbeam.scoring.alignment import Alignment, align
from highbeam.scoring.options import METRICS, ScoringOptions
from highbeam.scoring.pairs import Pair
from highbeam.scoring.text import Text, is_plain, retokenize
from highbeam.scoring.words import is_optional

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric

UNITS = {"wer": "words", "cer": "characters", "per": "phonemes", "ser": "words"}
HIGHER_IS_BETTER = {"bleu", "chrf"}

# sacrebleu's other tokenizers download a model or need MeCab.
_BLEU_TOKENIZERS = ("13a", "intl", "zh", "char", "none")

Formula = Callable[[np.ndarray], np.ndarray]  # [samples, counts] -> [samples]


class Statistics(NamedTuple):
    counts: np.ndarray  # [utterances, counts]
    signature: str


def formula(metric: str) -> Formula:
    """The metric's value in per cent, from summed counts. A rate over no reference tokens is not finite."""
    if metric in UNITS:
        return _rate
    scorer = _sacrebleu(metric, ScoringOptions())
    return lambda totals: np.array([scorer._compute_score_from_stats(row).score for row in totals.tolist()])


def _rate(totals: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return 100 * totals[:, 0] / totals[:, 1]


def is_case_sensitive(metric: str, options: ScoringOptions) -> bool:
    """sclite's and sacrebleu's defaults, except that phonemes keep their case: in SAMPA, `E` is not `e`."""
    return metric in ("per", "bleu", "chrf") if options.case_sensitive is None else options.case_sensitive


def align_units(pairs: Sequence[Pair], unit: str, case_sensitive: bool, options: ScoringOptions) -> list[Alignment]:
    def split(stretch: str) -> Iterable[str]:
        words = unicodedata.normalize("NFC", stretch if case_sensitive else stretch.lower()).split()
        if unit != "characters":
            return words
        if not options.optional_words:
            return "".join(words)
        spelled = (map("({})".format, word[1:-1]) if is_optional(word, options) else word for word in words)
        return chain.from_iterable(spelled)

    tokenized = [
        Pair(pair.id, tuple(retokenize(text, split) for text in pair.references), retokenize(pair.hypothesis, split))
        for pair in pairs
    ]
    return align(tokenized, options)


def count_edits(alignments: Iterable[Alignment], unit: str) -> dict[str, int]:
    operations = [alignment.operations for alignment in alignments]
    count = "".join(operations).count
    correct = count("C") + count("d") + count("i")
    return {
        "sentences": len(operations),
        unit: correct + count("S") + count("D"),
        "correct": correct,
        "substitutions": count("S"),
        "deletions": count("D"),
        "insertions": count("I"),
        "errors": count("S") + count("D") + count("I"),
        "sentence_errors": sum(bool(letters.strip("Cdi")) for letters in operations),
    }


def error_statistics(metric: str, alignments: Sequence[Alignment], options: ScoringOptions) -> Statistics:
    errors = np.array([alignment.errors for alignment in alignments])
    lengths = np.array([len(alignment.operations) - alignment.operations.count("I") for alignment in alignments])
    counts = np.stack([errors > 0, np.ones_like(errors)] if metric == "ser" else [errors, lengths], axis=1)
    settings = [f"costs:{options.costs}", f"case:{'mixed' if is_case_sensitive(metric, options) else 'lc'}"]
    settings += ["optional:yes"] * options.optional_words + ["fragments:yes"] * options.fragments
    return Statistics(counts, "|".join(settings))


def translation_statistics(metric: str, pairs: Sequence[Pair], options: ScoringOptions) -> Statistics:
    def sentence(text: Text, pair: Pair) -> str:
        if not is_plain(text):
            raise HighbeamError(f"Utterance {pair.id!r} has an alternation, for which {METRICS[metric]} is undefined.")
        return " ".join(map(str, text))

    # sacrebleu wants one list per set of references, with None where an utterance has fewer.
    references = [
        [sentence(pair.references[index], pair) if index < len(pair.references) else None for pair in pairs]
        for index in range(max(len(pair.references) for pair in pairs))
    ]
    scorer: Any = _sacrebleu(metric, options)
    # sacrebleu's own significance tests use the same two private methods; it has no public way to these counts.
    counts = scorer._extract_corpus_statistics([sentence(pair.hypothesis, pair) for pair in pairs], references)
    return Statistics(np.array(counts), str(scorer.get_signature()))


def _sacrebleu(metric: str, options: ScoringOptions) -> "Metric":
    # Importing it takes longer than scoring a test set by WER.
    from sacrebleu.metrics import BLEU, CHRF, TER

    case_sensitive = is_case_sensitive(metric, options)
    if metric == "ter":
        return TER(case_sensitive=case_sensitive)
    if metric == "chrf":
        return CHRF(lowercase=not case_sensitive)
    if options.bleu_tokenizer not in _BLEU_TOKENIZERS:
        hint = suggest(options.bleu_tokenizer, _BLEU_TOKENIZERS)
        raise HighbeamError(f"Unknown BLEU tokenizer {options.bleu_tokenizer!r}. {hint}")
    return BLEU(lowercase=not case_sensitive, tokenize=options.bleu_tokenizer, force=options.bleu_tokenizer == "none")
