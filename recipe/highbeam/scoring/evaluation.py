"""From a reference and a hypothesis file to a score."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from highbeam.files import StrPath
from highbeam.scoring import metrics as measures
from highbeam.scoring.alignment import Alignment
from highbeam.scoring.options import Metrics, ScoringOptions, label_metrics
from highbeam.scoring.pairs import Pair, read_pairs
from highbeam.scoring.resampling import estimate, point_value
from highbeam.scoring.score import Confusion, Measurement, Score

CONFUSIONS_KEPT = 30
WORST_KEPT = 20


class Evaluation(NamedTuple):
    score: Score
    alignments: dict[str, Alignment]  # by id, in the units of the first error rate, or else in words
    formats: tuple[str, ...] = ()  # of the reference and hypothesis files


def score_files(
    reference: StrPath,
    hypothesis: StrPath,
    metrics: Metrics = "wer",
    options: ScoringOptions | None = None,
    utt2spk: StrPath | None = None,
) -> Evaluation:
    options = options or ScoringOptions()
    labelled = label_metrics(metrics)
    pairs, formats = read_pairs(reference, hypothesis, options, utt2spk)
    return score_pairs(pairs, labelled, options)._replace(formats=formats)


def score_pairs(pairs: Sequence[Pair], metrics: Metrics = "wer", options: ScoringOptions | None = None) -> Evaluation:
    labelled = label_metrics(metrics)
    if options and options.normalization:
        from highbeam.scoring.normalization import normalized

        pairs = normalized(pairs, options.normalization)
    scorer = _Scorer(sorted(pairs, key=lambda pair: pair.id), options or ScoringOptions())
    measurements = {label: scorer.measure(metric) for label, metric in labelled.items()}
    shown = next((metric for metric in labelled.values() if metric in measures.UNITS), "wer")
    by_id = {pair.id: alignment for pair, alignment in zip(scorer.pairs, scorer.alignments(shown), strict=True)}
    wrong = {name: alignment for name, alignment in by_id.items() if alignment.errors}
    confusions = Counter(
        (said, heard) for alignment in wrong.values() for edit, said, heard in alignment.columns() if edit in "SDI"
    )
    score = Score(
        utterances=len(pairs),
        references_digest=hashlib.sha256(
            repr([(pair.id, pair.references) for pair in scorer.pairs]).encode()
        ).hexdigest(),
        measurements=measurements,
        confusions=[Confusion(*words, times) for words, times in confusions.most_common(CONFUSIONS_KEPT)],
        worst=dict(heapq.nlargest(WORST_KEPT, wrong.items(), key=lambda entry: entry[1].errors)),
    )
    return Evaluation(score, {pair.id: by_id[pair.id] for pair in pairs})


class _Scorer:
    """Measures one set of pairs, aligning them once for all metrics that can share the alignment."""

    def __init__(self, pairs: list[Pair], options: ScoringOptions) -> None:
        self.pairs = pairs
        self.options = options
        self._alignments: dict[tuple[bool, bool], list[Alignment]] = {}
        self._speakers = defaultdict(list)
        if all(pair.speaker for pair in pairs):
            for position, pair in enumerate(pairs):
                self._speakers[str(pair.speaker)].append(position)

    def alignments(self, metric: str) -> list[Alignment]:
        unit, case_sensitive = measures.UNITS[metric], measures.is_case_sensitive(metric, self.options)
        key = (unit == "characters", case_sensitive)
        if key not in self._alignments:
            self._alignments[key] = measures.align_units(self.pairs, unit, case_sensitive, self.options)
        return self._alignments[key]

    def measure(self, metric: str) -> Measurement:
        if metric in measures.UNITS:
            counts, signature = measures.error_statistics(metric, self.alignments(metric), self.options)
        else:
            counts, signature = measures.translation_statistics(metric, self.pairs, self.options)
        if self.options.normalization:
            signature += f"|normalization:{self.options.normalization}"
        formula = measures.formula(metric)
        speakers = {
            speaker: {"value": point_value(counts[positions], formula), **self._edits(metric, positions)}
            for speaker, positions in sorted(self._speakers.items())
        }
        edits = self._edits(metric, range(len(self.pairs)))
        return Measurement(metric, *estimate(counts, formula), signature, edits, speakers, counts.T.tolist())

    def _edits(self, metric: str, positions: Sequence[int]) -> dict[str, int]:
        if metric not in measures.UNITS:
            return {"sentences": len(positions)}
        alignments = self.alignments(metric)
        return measures.count_edits((alignments[position] for position in positions), measures.UNITS[metric])
