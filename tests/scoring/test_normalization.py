import pytest

from highbeam.errors import HighbeamError
from highbeam.scoring.evaluation import score_pairs
from highbeam.scoring.options import ScoringOptions
from highbeam.scoring.pairs import Pair


def wer(reference, hypothesis, normalization):
    pair = Pair("a", (tuple(reference.split()),), tuple(hypothesis.split()))
    return score_pairs([pair], options=ScoringOptions(normalization=normalization)).score.measurements["WER"]


@pytest.mark.parametrize(
    ("name", "reference", "hypothesis", "expected"),
    [
        ("whisper-english", "MISTER SMITH PAID TWENTY DOLLARS", "Mr. Smith said $20.", 25),
        ("whisper-basic", "Grüß dich, Anna!", "grüß dich anne", 100 / 3),
        ("spelled-digits", "seven two four one", "7, 25-One.", 25),
    ],
)
def test_only_real_errors_remain(name, reference, hypothesis, expected):
    measured = wer(reference, hypothesis, name)
    assert measured.value == pytest.approx(expected)
    assert name in measured.signature
    assert wer(reference, hypothesis, None).value > expected


def test_an_unknown_name_is_refused():
    with pytest.raises(HighbeamError, match="Did you mean 'whisper-english'"):
        ScoringOptions(normalization="whisper_english")
