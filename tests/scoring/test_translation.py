import random

import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

from highbeam.errors import HighbeamError
from highbeam.scoring.evaluation import score_pairs
from highbeam.scoring.options import ScoringOptions
from highbeam.scoring.pairs import Pair
from highbeam.scoring.score import Score
from highbeam.scoring.text import Alternation

WORDS = ["Ein", "ein", "Hund", "läuft,", "über", "die", "Straße.", "(schnell)", "3,5", "km/h", "@"]


def vary(rng, words, share):
    return tuple(rng.choice(WORDS) if rng.random() < share else word for word in words if rng.random() > share / 4)


def corpus(share):
    rng, noise = random.Random(0), random.Random(1)
    pairs = []
    for number in range(40):
        said = tuple(rng.choices(WORDS, k=rng.randint(4, 10)))
        references = (said, vary(rng, said, 0.3)) if number % 2 else (said,)
        pairs.append(Pair(str(number), references, vary(noise, said, share) if number else ()))
    return pairs


@pytest.mark.parametrize(
    ("metric", "options", "peer"),
    [
        ("bleu", {}, BLEU()),
        ("bleu", {"case_sensitive": False, "bleu_tokenizer": "none"}, BLEU(lowercase=True, tokenize="none")),
        ("chrf", {}, CHRF()),
        ("ter", {}, TER()),
        ("ter", {"case_sensitive": True}, TER(case_sensitive=True)),
    ],
)
def test_value_and_signature_are_sacrebleus(metric, options, peer):
    pairs = corpus(0.3)
    references = [[" ".join(p.references[n]) if n < len(p.references) else None for p in pairs] for n in (0, 1)]
    expected = peer.corpus_score([" ".join(p.hypothesis) for p in pairs], references).score
    (found,) = score_pairs(pairs, metric, ScoringOptions(**options)).score.measurements.values()
    assert found.value == pytest.approx(expected, abs=1e-9)
    assert found.signature == str(peer.get_signature())
    assert found.ci_low < expected < found.ci_high


def test_a_stored_score_can_be_compared(tmp_path):
    good, bad = (score_pairs(corpus(share), ["bleu", "wer"]).score for share in (0.1, 0.5))
    good.write(tmp_path / "score.json")
    assert Score.read(tmp_path / "score.json") == good
    difference, p_value = Score.read(tmp_path / "score.json").compare(bad, "BLEU")
    assert difference.value == pytest.approx(good.measurements["BLEU"].value - bad.measurements["BLEU"].value)
    assert p_value < 0.01
    with pytest.raises(HighbeamError, match="other references"):
        good.compare(score_pairs(corpus(0.5)[1:], "bleu").score, "BLEU")


def test_a_newer_score_file_is_refused(tmp_path):
    (tmp_path / "score.json").write_text('{"format": "highbeam-score", "version": 2}')
    with pytest.raises(HighbeamError, match="version 2"):
        Score.read(tmp_path / "score.json")


def test_alternations_are_refused():
    with pytest.raises(HighbeamError, match="'u' has an alternation, for which BLEU is undefined"):
        score_pairs([Pair("u", ((Alternation((("a",), ("b",))),),), ("a",))], "bleu")
