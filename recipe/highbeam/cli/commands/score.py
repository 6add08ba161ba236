import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from highbeam.scoring.options import FORMATS, METRICS, NORMALIZATIONS, ScoringOptions

_DEFAULTS = ScoringOptions()


def score(
    reference: Annotated[Path, Argument(metavar="REF", help="The correct transcripts.")],
    hypothesis: Annotated[Path, Argument(metavar="HYP", help="A system's output.")],
    metric: Annotated[
        list[str] | None, Option("--metric", "-m", help=f"{', '.join(METRICS)}; may be repeated.  [default: wer]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    baseline: Annotated[Path | None, Option(help="Another system's output, for a paired significance test.")] = None,
    speakers: Annotated[bool, Option("--speakers", help="Also print each speaker's result.")] = False,
    confusions: Annotated[bool, Option("--confusions", help="Also print the commonest errors.")] = False,
    alignments: Annotated[bool, Option("--alignments", help="Also print every utterance aligned.")] = False,
    format: Annotated[str | None, Option(help=f"Of both files, if not recognised: {', '.join(FORMATS)}.")] = None,
    ref_format: Annotated[str | None, Option(help="Of the reference alone.")] = None,
    hyp_format: Annotated[str | None, Option(help="Of the hypotheses alone.")] = None,
    case_sensitive: Annotated[
        bool | None, Option("--case-sensitive/--ignore-case", help="By default only PER, BLEU and chrF mind case.")
    ] = None,
    normalization: Annotated[str | None, Option(help=f"Of both texts: {', '.join(NORMALIZATIONS)}.")] = None,
    costs: Annotated[Literal["sclite", "uniform"], Option(help="'uniform' finds the fewest edits.")] = _DEFAULTS.costs,
    optional_words: Annotated[bool, Option("--optional-words", "-D", help="'(word)' may be left out.")] = False,
    fragments: Annotated[bool, Option("--fragments", "-F", help="'wor-' and '-ord' match 'word'.")] = False,
    bleu_tokenizer: Annotated[str, Option(help="13a, intl, zh, char or none.")] = _DEFAULTS.bleu_tokenizer,
    utt2spk: Annotated[Path | None, Option(help="Kaldi's list of each utterance's speaker.")] = None,
    speaker_pattern: Annotated[str, Option(help="Finds the speaker in an id.")] = _DEFAULTS.speaker_pattern,
) -> None:
    """Score hypotheses against references, with confidence intervals."""
    from highbeam.scoring import summary
    from highbeam.scoring.evaluation import score_files

    metrics = [name for names in metric or ["wer"] for name in names.split(",")]
    options = ScoringOptions(
        costs=costs,
        case_sensitive=case_sensitive,
        normalization=normalization,
        optional_words=optional_words,
        fragments=fragments,
        bleu_tokenizer=bleu_tokenizer,
        reference_format=ref_format or format,
        hypothesis_format=hyp_format or format,
        speaker_pattern=speaker_pattern,
    )
    found, aligned, formats = score_files(reference, hypothesis, metrics, options, utt2spk)
    comparisons = {}
    if baseline is not None:
        other = score_files(reference, baseline, metrics, options, utt2spk).score
        comparisons = {label: found.compare(other, label) for label in found.measurements}

    if as_json:
        document = {**summary.as_json(found, comparisons), "formats": formats}
        if confusions:
            document["confusions"] = [confusion._asdict() for confusion in found.confusions]
        if alignments:
            document["alignments"] = {name: list(alignment.columns()) for name, alignment in aligned.items()}
        typer.echo(json.dumps(document, indent=2, ensure_ascii=False))
        return
    sections = [
        alignments and summary.alignment_listing(aligned),
        confusions and summary.confusion_table(found),
        speakers and summary.speaker_table(found),
        f"{summary.overview(found, comparisons)}\n{summary.describe_pairing(found.utterances, formats)}",
    ]
    typer.echo("\n\n".join(section for section in sections if section))
