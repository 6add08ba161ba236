"""Search over any model that is written as a `Decoder`: pure functions with static shapes, for XLA.

Names load on first use, so that a job graph can check `SearchOptions` without importing TensorFlow.
"""

import importlib
from typing import Any

_EXPORTS = {
    "alignment": ("Alignment", "ctc_align"),
    "arpa": ("read_arpa",),
    "beam": ("beam_search", "greedy_search"),
    "blanks": ("SkipBlanks", "without_blanks"),
    "cache": ("attend", "empty_cache"),
    "ctc": ("ctc_greedy_search", "ctc_prefix_search", "subtract_prior"),
    "decoder": ("Decoder", "Outcome", "Pinned", "Proposal", "Step"),
    "fusion": ("Ensemble", "Fusion", "Term"),
    "joint_ctc": ("CtcPrefixScorer",),
    "ngram": ("LabelLm", "NgramModel", "Ngrams"),
    "options": ("SearchOptions",),
    "pruning": ("Choice", "prune", "reorder"),
    "rescoring": ("rescore", "score_labels"),
    "results": ("Hypothesis", "SearchResult", "Trellis", "hypotheses"),
    "transducer": ("Transducer", "transducer_search"),
    "word_lm": ("Lexicon", "WordLm", "build_lexicon"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
