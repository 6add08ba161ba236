import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from highbeam.data.corpus import Utterance
from highbeam.data.vocabulary import BytePairs, Characters, Words
from highbeam.decoding import Search
from highbeam.decoding.ctc import read_log_prior
from highbeam.decoding.transcripts import Candidate, Transcript, Word, ctm_lines, read_n_best, write_n_best
from highbeam.decoding.tuning import Trial, best_trial
from highbeam.decoding.word_times import timed_words
from highbeam.errors import HighbeamError
from highbeam.search import Alignment


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 3}, "no search option 'beam'"),
        ({"beam_size": 0}, "beam_size must be a whole number from 1"),
        ({"beam_size": 2, "n_best": 3}, r"n_best \(3\) exceeds beam_size \(2\)"),
        ({"method": "CTC"}, "Did you mean 'ctc'"),
        ({"lm": "lm.arpa"}, "lm needs lm_scale"),
        ({"lm_scale": 0.3}, "lm_scale needs lm"),
        ({"lm": "lm.arpa", "lm_scale": "0.3"}, "lm_scale is a finite number"),
        ({"lm": "lm.arpa", "lm_scale": []}, "lm_scale is a finite number"),
        ({"ctc_scale": [0.5, 1.5]}, "ctc_scale is a share from 0 to 1, not 1.5"),
        ({"coverage_penalty": [0.1, -1]}, "coverage_penalty must not be negative"),
        ({"method": "ctc", "ctc_scale": 0.3}, "ctc_scale has no meaning for method='ctc'"),
        ({"length_normalization": True, "length_penalty": 0.6}, "length_penalty replaces length_normalization"),
        ({"min_length": 5, "max_length": 3}, "exceed max_length"),
        ({"prefix": ["K"]}, "prefix lists the numbers of labels"),
        ({"prefix": [-1, 3]}, "prefix lists the numbers of labels"),
        ({"ensemble": "other"}, "ensemble is a list"),
        ({"word_times": "no"}, "word_times is True or False"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(HighbeamError, match=message):
        Search.parse(options)


def test_a_search_is_a_plain_value():
    search = Search(beam_size=4, ctc_scale=[0.1, 0.2], lm="lm.arpa", lm_scale=(0.3, 0.4))
    assert {search: 1}[pickle.loads(pickle.dumps(search))] == 1
    assert search.describe() == "beam 4 + CTC + LM"
    assert [tuple(point.values()) for point in search.points()] == [(0.1, 0.3), (0.1, 0.4), (0.2, 0.3), (0.2, 0.4)]


def test_setups_import_nothing_heavy():
    code = "import sys, highbeam_setups.recognition, highbeam_setups.language_models; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "numpy", "pandas", "h5py"} & set(loaded)


def test_the_best_trial_minds_the_direction_of_its_metric():
    trials = [Trial({"lm_scale": scale}, {"x": value}) for scale, value in ((0.1, 20.0), (0.2, 10.0), (0.3, 30.0))]
    assert [best_trial(trials, {"x": metric}).scales["lm_scale"] for metric in ("wer", "bleu")] == [0.2, 0.3]


def test_n_best_files_round_trip_and_refuse_a_newer_version(tmp_path):
    transcripts = [
        Transcript("ü 1", [Candidate("a", [2], -0.5, -1.0, True)], [Word("a", 0.0, 0.25, 0.9)]),
        Transcript("none", [Candidate("", [], -np.inf, -np.inf, False)]),
    ]
    write_n_best(path := tmp_path / "n-best.jsonl", transcripts)
    assert list(read_n_best(path)) == transcripts
    assert "Infinity" not in path.read_text()
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(HighbeamError, match="n-best format version 2"):
        list(read_n_best(path))


def test_ctm_places_segments_in_their_recording():
    heard = [Candidate("", [], 0, 0, True)]
    transcripts = [
        Transcript(name, heard, words)
        for name, words in {"late": [Word("b", 0.5, 1, 1)], "early": [Word("a", 0, 0.25, 0.5)], "no one": []}.items()
    ]
    utterances = [Utterance("late", "", audio="/x/talk.wav", start=10), Utterance("no one", "", audio="/x/y.wav")]
    utterances.append(Utterance("early", "", audio="/x/talk.wav", start=2, end=3))
    assert ctm_lines(transcripts, utterances).splitlines() == [
        "no_one 1 0.000 0.000 @ 1.000",
        "talk 1 2.000 0.250 a 0.500",
        "talk 1 10.500 0.500 b 1.000",
    ]


PIECES = Characters(["</s>", "<unk>", " ", "a"]), BytePairs(["</s>", "<unk>", "a@@", "b"], []), Words([*"$xyz"], None)


@given(st.sampled_from(PIECES), st.lists(st.integers(1, 3), max_size=8))
def test_timed_words_are_the_words_of_the_text_in_order(vocabulary, labels):
    starts = np.arange(len(labels)) * 2
    words = timed_words(labels, Alignment(starts, starts + 1, np.zeros(len(labels)), 0.0), 16, 16.0, vocabulary)
    assert [word.text for word in words] == vocabulary.decode(labels).split()
    for word in words:
        own = labels[int(word.start) // 2 : int(word.end) // 2 + 1]
        assert vocabulary.decode(own) == word.text
        assert " " not in (vocabulary.labels[own[0]], vocabulary.labels[own[-1]])


def test_returnns_prior_files_are_read_and_plain_probabilities_refused(tmp_path):
    np.savetxt(path := tmp_path / "prior.txt", np.log([0.25, 0.75]))
    assert np.exp(read_log_prior(path)) == approx([0.25, 0.75])
    np.savetxt(path, [0.25, 0.75])
    with pytest.raises(HighbeamError, match="expected log probabilities"):
        read_log_prior(path)
