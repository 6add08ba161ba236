"""Agreement with NIST's sclite: its published results, and the program itself on random input."""

import random
import re
import shutil
import subprocess

import pytest

from highbeam.scoring.evaluation import score_files
from highbeam.scoring.options import ScoringOptions
from tests.scoring.helpers import score_json

needs_sclite = pytest.mark.skipif(not shutil.which("sctk"), reason="needs sclite, from Debian's package sctk")


@pytest.mark.parametrize(
    ("reference", "hypothesis", "counts", "wer"),
    [
        ("i6_core/ref.stm", "i6_core/hyp.ctm", [17, 7, 2, 1], 58.8),
        ("sctk/csrnab.ref", "sctk/csrnab.hyp", [1406, 131, 12, 26], 12.0),
        ("sctk/lvc_ref.stm", "sctk/lvc_hyp.ctm", [1779, 540, 226, 171], 52.7),
        ("librispeech/test-clean.ref.trn.gz", "librispeech/test-clean.hyp.trn.gz", [52576, 1501, 225, 195], 3.65),
    ],
)
def test_known_results(shared, capsys, reference, hypothesis, counts, wer):
    folder = shared / "data/formats/sclite"
    found = score_json(capsys, folder / reference, folder / hypothesis)
    assert [found[key] for key in ("words", "substitutions", "deletions", "insertions")] == counts
    assert found["wer"] == pytest.approx(wer, abs=0.05)


def sclite_counts(reference, hypothesis, *flags):
    """(correct, substitutions, deletions, insertions) of each utterance, by id."""
    files = ["-r", reference, reference.suffix[1:], "-h", hypothesis, hypothesis.suffix[1:]]
    ids = ["-i", "rm"] if reference.suffix == ".trn" else []
    command = ["sctk", "sclite", *files, *ids, *flags, "-o", "pra", "stdout"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.findall(r"^id: \((\S+)\)$.*?^Scores: \(#C #S #D #I\) ([\d ]+)$", listing, re.MULTILINE | re.DOTALL)
    return {name: tuple(map(int, counts.split())) for name, counts in found}


def our_counts(reference, hypothesis, metric="wer", **options):
    alignments = score_files(reference, hypothesis, metric, ScoringOptions(**options)).alignments
    return {
        name: tuple(sum(map(alignment.operations.count, letters)) for letters in ("Cdi", "S", "D", "I"))
        for name, alignment in alignments.items()
    }


def random_text(rng, words, length, alternations, depth=0):
    items = []
    for _ in range(rng.randint(depth > 0, length)):
        if depth < 2 and rng.random() < alternations:
            options = [random_text(rng, words, 2, alternations, depth + 1) for _ in range(rng.randint(2, 3))]
            if rng.random() < 0.4:
                options[rng.randrange(len(options))] = "@"
            items.append("{ " + " / ".join(options) + " }")
        else:
            items.append(rng.choice(words))
    return " ".join(items)


@needs_sclite
@pytest.mark.parametrize(
    ("words", "alternations", "flags", "options"),
    [
        ("a b c", (0, 0), [], {}),
        ("a b c d e f g A B", (0, 0), [], {}),
        ("a b c d e A B", (0, 0), ["-s"], {"case_sensitive": True}),
        ("a b c d", (0.25, 0), [], {}),
        ("a b c d", (0.2, 0.2), [], {}),
        ("a b c (a) (b) (d)", (0.1, 0), ["-D"], {"optional_words": True}),
        ("ab abc bc c ab- -bc a-", (0.1, 0), ["-F"], {"fragments": True}),
        ("ab abc bc (ab-) (c) -c", (0.1, 0), ["-D", "-F"], {"optional_words": True, "fragments": True}),
        ("ab abc bc c da", (0, 0), ["-c"], {"metric": "cer"}),
        ("ab (ab) bc (c) da", (0, 0), ["-c", "-D"], {"metric": "cer", "optional_words": True}),
    ],
)
def test_every_random_utterance_gets_sclites_counts(tmp_path, words, alternations, flags, options):
    rng = random.Random(1)
    files = tmp_path / "ref.trn", tmp_path / "hyp.trn"
    for file, share in zip(files, alternations, strict=True):
        file.write_text("".join(f"{random_text(rng, words.split(), 14, share)} (s-{n})\n" for n in range(1000)))
    assert our_counts(*files, **options) == sclite_counts(*files, *flags)


@needs_sclite
def test_timed_words_fall_to_the_same_segments_as_in_sclite(tmp_path):
    rng = random.Random(2)
    stm, ctm = [], []
    for recording in range(40):
        for segment in range(6):
            start = 4 * segment + rng.choice([0, 0.5, 1])
            text = random_text(rng, "abcd", 6, 0.15) if rng.random() < 0.85 else "IGNORE_TIME_SEGMENT_IN_SCORING"
            stm.append(f"r{recording:02} A s {start} {start + rng.choice([2, 3, 4.5])} <O> {text}\n")
        for step in sorted(rng.sample(range(110), 25)):
            lines = [f"{step / 4} {rng.choice([0.1, 0.5, 1])} {rng.choice('abcd')}" for _ in range(2)]
            alternation = ["* * <ALT_BEGIN>", lines[0], "* * <ALT>", lines[1], "* * <ALT_END>"]
            ctm += [f"r{recording:02} a {line}\n" for line in (alternation if rng.random() < 0.1 else lines[:1])]
    files = tmp_path / "ref.stm", tmp_path / "hyp.ctm"
    files[0].write_text("".join(stm))
    files[1].write_text("".join(ctm))
    assert list(our_counts(*files).values()) == list(sclite_counts(*files).values())
