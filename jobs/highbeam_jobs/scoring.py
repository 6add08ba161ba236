"""Scoring a system's output."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from highbeam.files import StrPath, write_text
from highbeam.scoring.options import G2P_METRICS, G2P_OPTIONS, Metrics, ScoringOptions, label_metrics
from highbeam_jobs.inputs import by_content
from highbeam_sis.api import Job, Task, tk

_FILES = ("reference", "hypotheses", "utt2spk")


class ScoreJob(Job):
    """What `highbeam score` does: usually a corpus file against `id<TAB>text` lines, but any of its formats will do.

    `out_values` has a variable for each metric, by its column heading such as "WER".
    """

    def __init__(
        self,
        reference: tk.Path | StrPath,
        hypotheses: tk.Path | StrPath,
        metrics: Metrics = "wer",
        options: ScoringOptions | None = None,
        utt2spk: tk.Path | StrPath | None = None,
    ) -> None:
        self.reference = by_content(reference)
        self.hypotheses = by_content(hypotheses)
        self.utt2spk = None if utt2spk is None else by_content(utt2spk)
        self.metrics = label_metrics(metrics)
        self.options = options

        self.out_score = self.output_path("score.json")
        self.out_summary = self.output_path("summary.txt")
        self.out_alignments = self.output_path("alignments.txt")
        self.out_values = {label: self.output_var(metric) for label, metric in self.metrics.items()}

    @classmethod
    def for_g2p(cls, reference: tk.Path | StrPath, hypotheses: tk.Path | StrPath) -> "ScoreJob":
        """PER, and as WER the share of words with any error, both against the closest listed pronunciation."""
        return cls(reference, hypotheses, G2P_METRICS, G2P_OPTIONS)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        defaults = dataclasses.asdict(ScoringOptions())
        options = dataclasses.asdict(parsed_args["options"] or ScoringOptions())
        return super().hash(
            {
                **{name: by_content(parsed_args[name]) for name in _FILES if parsed_args[name] is not None},
                "metrics": list(label_metrics(parsed_args["metrics"]).items()),
                "options": {name: value for name, value in options.items() if value != defaults[name]},
            }
        )

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from highbeam.scoring import summary
        from highbeam.scoring.evaluation import score_files

        utt2spk = None if self.utt2spk is None else self.utt2spk.get_path()
        score, alignments, formats = score_files(
            self.reference.get_path(), self.hypotheses.get_path(), self.metrics, self.options, utt2spk
        )
        sections = [
            summary.overview(score, {}),
            summary.describe_pairing(score.utterances, formats),
            summary.speaker_table(score),
            summary.confusion_table(score),
        ]
        write_text(self.out_summary.get_path(), "\n\n".join(sections) + "\n")
        write_text(self.out_alignments.get_path(), summary.alignment_listing(alignments) + "\n")
        score.write(self.out_score.get_path())
        for label, measured in score.measurements.items():
            self.out_values[label].set(measured.value)
