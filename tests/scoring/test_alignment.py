import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from highbeam.errors import HighbeamError
from highbeam.scoring import alignment
from highbeam.scoring.alignment import align
from highbeam.scoring.evaluation import score_pairs
from highbeam.scoring.options import G2P_METRICS, G2P_OPTIONS, ScoringOptions
from highbeam.scoring.pairs import Pair
from highbeam.scoring.text import Alternation
from tests.scoring.helpers import pair

words = st.sampled_from("abc")
plain = st.lists(words, max_size=12).map(tuple)
alternations = st.lists(st.lists(words, max_size=2).map(tuple), min_size=1, max_size=3).map(tuple).map(Alternation)
texts = st.lists(words | alternations, max_size=4).map(tuple)


def paths(text):
    choices = [item.options if isinstance(item, Alternation) else [(item,)] for item in text]
    return {sum(choice, ()) for choice in itertools.product(*choices)}


@pytest.mark.parametrize(("costs", "weights"), [("sclite", (3, 3, 4)), ("uniform", (1, 1, 1))])
@given(st.lists(st.tuples(plain | texts, plain | texts), min_size=1, max_size=8))
def test_no_path_through_the_alternations_is_cheaper(costs, weights, sides):
    found = align([Pair("u", (said,), heard) for said, heard in sides], ScoringOptions(costs=costs))
    for (said, heard), aligned in zip(sides, found, strict=True):
        cheapest = min(Levenshtein.distance(a, b, weights=weights) for a in paths(said) for b in paths(heard))
        assert sum(aligned.operations.count(edit) * cost for edit, cost in zip("IDS", weights, strict=True)) == cheapest
        assert aligned.reference in paths(said)
        assert aligned.hypothesis in paths(heard)
        assert all((edit == "C") == (first == second) for edit, first, second in aligned.columns())


@given(st.lists(st.tuples(st.lists(plain.filter(len), min_size=1, max_size=3), plain), min_size=1, max_size=8))
def test_g2p_rates_follow_their_definition(entries):
    pairs = [Pair(f"w{n}", tuple(listed), heard) for n, (listed, heard) in enumerate(entries)]
    closest = [min(listed, key=lambda said: Levenshtein.distance(said, heard)) for listed, heard in entries]
    errors = [Levenshtein.distance(said, heard) for said, (_, heard) in zip(closest, entries, strict=True)]
    found = score_pairs(pairs, G2P_METRICS, G2P_OPTIONS).score.measurements
    assert found["PER"].value == pytest.approx(100 * sum(errors) / sum(map(len, closest)))
    assert found["WER"].value == pytest.approx(100 * sum(map(bool, errors)) / len(errors))


def test_sclites_costs_can_give_more_errors_than_the_fewest():
    shifted = [pair("a b c x y", "x y d e f")]
    assert align(shifted, ScoringOptions())[0].operations == "DDDCCIII"
    assert align(shifted, ScoringOptions(costs="uniform"))[0].operations == "SSSSS"


def test_empty_sides_are_all_deletions_or_all_insertions():
    wer = score_pairs([pair("a b", "", "1"), pair("", "x y z", "2"), pair("", "", "3")]).score.measurements["WER"]
    assert (wer.edits["deletions"], wer.edits["insertions"], wer.value) == (2, 3, 250)


def test_a_rate_over_no_reference_words_is_undefined():
    wer = score_pairs([pair("", "x", "1"), pair("", "", "2")]).score.measurements["WER"]
    assert (wer.value, wer.ci_low, wer.edits["insertions"]) == (None, None, 1)


def test_only_phonemes_keep_their_case_by_default():
    found = score_pairs([pair("b E t", "b e t")], ["wer", "cer", "ser", "per"]).score.measurements
    assert [measured.value for measured in found.values()] == [0, 0, 0, pytest.approx(100 / 3)]


def test_composed_and_decomposed_letters_are_the_same():
    cer = score_pairs([pair("caf\u00e9 noir", "cafe\u0301 noi")], "cer").score.measurements["CER"]
    assert (cer.edits["characters"], cer.edits["errors"]) == (8, 1)


def test_an_overlong_utterance_is_refused_by_name():
    length = int(alignment.MAX_CELLS**0.5) + 1
    with pytest.raises(HighbeamError, match=r"'lecture' is too long to align. The limit is about 20,000"):
        align([pair("a " * length, "b " * length, "lecture")], ScoringOptions())
