"""With a beam that holds every hypothesis, each kind of search gives the scores that its formula defines."""

import math

import numpy as np
import pytest
from pytest import approx

from highbeam.data.vocabulary import BytePairs, Characters, Tokens, Words
from highbeam.decoding.ctc import write_prior
from highbeam.decoding.language_models import LabelNgrams, WordNgrams, open_language_model
from highbeam.errors import HighbeamError
from tests.decoding import models
from tests.decoding.models import FINISHED, INPUTS, VOCABULARY, WIDE, log_probs, raw_scores, search
from tests.network.nets import linear

EVERY = {"beam_size": WIDE, "n_best": WIDE}
UNIGRAMS = {"</s>": 0.3, "<unk>": 0.1, "a": 0.4, "b": 0.2}
BIGRAMS = {"<s> b": 0.6, "a a": 0.05, "b </s>": 0.7}


def combined(*terms, sentences=FINISHED):
    return approx({labels: sum(scale * part[labels] for scale, part in terms) for labels in sentences}, abs=1e-4)


def ngram_scores(sentences=FINISHED):
    spelled = {labels: [VOCABULARY.labels[label] for label in labels] for labels in sentences}
    return {labels: models.arpa_log_prob(words, UNIGRAMS, BIGRAMS) for labels, words in spelled.items()}


def posteriors(model, frames):
    return model.forward({"data": [frames]}, ["ctc"])["ctc"][0]


def ended_by_ctc(model, frames):
    scores = models.ctc_log_probs(posteriors(model, frames))
    return {labels[:-1]: score for labels, score in scores.items() if labels[-1:] == (0,)}


@pytest.mark.slow
def test_joint_ctc_with_a_network_lm_less_an_ngram_lm(attention, lm, tmp_path):
    arpa = models.write_arpa(tmp_path / "lm.arpa", UNIGRAMS, BIGRAMS)
    fused = {"ctc_scale": 0.3, "lm": lm[0], "lm_scale": 0.5, "internal_lm": arpa, "internal_lm_scale": 0.2}
    for found, frames in zip(search(attention[0], compiled=True, **EVERY, **fused), INPUTS, strict=True):
        own, ctc = log_probs(attention[1], frames), ended_by_ctc(attention[1], frames)
        possible = [labels for labels in FINISHED if labels in ctc]
        terms = (0.7, own), (0.3, ctc), (0.5, log_probs(lm[1])), (-0.2, ngram_scores())
        assert raw_scores(found) == combined(*terms, sentences=possible)


@pytest.mark.slow
def test_the_internal_lm_is_the_decoder_without_its_context(attention, tmp_path):
    zeros = {"class": "eval", "from": "state", "eval": "source(0) * 0"}
    deaf = models.nets.model(models.attention(context=zeros), models.EXTERN_DATA)
    deaf.load_weights({name: variable.numpy() for name, variable in attention[1].parameters.items()})
    found = search(attention[0], **EVERY, internal_lm_without="output/context", internal_lm_scale=0.4)
    assert raw_scores(found[0]) == combined((1, log_probs(attention[1], INPUTS[0])), (-0.4, log_probs(deaf, INPUTS[0])))


@pytest.mark.slow
def test_an_ensemble_averages_probabilities(attention, tmp_path):
    other = models.save(tmp_path / "other", models.attention(), seed=5)
    first, second = (models.step_probabilities(model, INPUTS[1]) for _, model in (attention, other))
    mean = {labels: np.log((first[labels] + second[labels]) / 2).sum() for labels in FINISHED}
    assert raw_scores(search(attention[0], **EVERY, ensemble=[other[0]])[1]) == combined((1, mean))


@pytest.mark.slow
def test_a_members_length_limit_holds_for_each_sequence_whatever_its_batch(tmp_path):
    paths = []
    for factor in (2, 1):
        network = models.attention()
        network["output"]["max_seq_len"] = f"max_len_from('base:encoder') * {factor}"
        paths.append(models.save(tmp_path / f"model-{factor}", network)[0])
    found = search(paths[0], ensemble=paths[1:], min_length=20)
    assert [len(each.hypotheses[0].labels) for each in found] == [len(frames) for frames in INPUTS]


def test_a_word_lm_is_told_from_one_over_pieces_even_if_its_words_are_labels(tmp_path):
    vocabulary = BytePairs(["</s>", "<unk>", "a@@", "a", "b"], [])
    for last, kind in (("aa", WordNgrams), ("a@@", LabelNgrams)):
        arpa = models.write_arpa(tmp_path / "lm.arpa", dict.fromkeys(["</s>", "a", "b", last], 0.25))
        assert isinstance(open_language_model(arpa, vocabulary, 0), kind)
    with pytest.raises(HighbeamError, match="does not suit a Hugging Face tokenizer"):
        open_language_model(arpa, Tokens(["</s>", "<unk>", "Ġa", "Ġb"], "{}"), 0)


def test_rescoring_ranks_the_whole_beam_anew(attention, lm):
    own, added = log_probs(attention[1], INPUTS[0]), log_probs(lm[1])
    options = {"beam_size": WIDE, "n_best": 3, "force_eos_in_last_step": True}
    best = search(attention[0], **options, rescoring_lm=lm[0], rescoring_scale=3.0)[0].hypotheses
    means = {labels: (own[labels] + 3 * added[labels]) / (len(labels) + 1) for labels in FINISHED}
    assert [tuple(each.labels) for each in best] == sorted(means, key=means.get, reverse=True)[:3]
    assert [each.score for each in best] == approx(sorted(means.values(), reverse=True)[:3], abs=1e-4)
    assert [each.labels for each in best] != [each.labels for each in search(attention[0], **options)[0].hypotheses]


def delayed_lm(in_loop):
    layers = {
        "embedding": linear("data" if in_loop else "data:delayed", 3),
        "state": {"class": "rec", "unit": "lstm", "from": "embedding", "n_out": 3},
        "output": {**models.SOFTMAX, "from": "state"},
    }
    return {"output": {"class": "rec", "from": "data:delayed", "unit": layers}} if in_loop else layers


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.slow
def test_an_lm_that_reads_delayed_labels_fuses_as_it_is(attention, tmp_path, in_loop):
    extern_data = {**models.CLASSES, "delayed": models.CLASSES["classes"]}
    path, model = models.save(tmp_path / "lm", delayed_lm(in_loop), extern_data, seed=2)
    found = search(attention[0], **EVERY, lm=path, lm_scale=0.5)[0]
    assert raw_scores(found) == combined(
        (1, log_probs(attention[1], INPUTS[0])), (0.5, log_probs(model, layer="output"))
    )


def positional_lm(**state):
    unit = {
        "embedding": linear("output", 4),
        "placed": {"class": "positional_encoding", "from": "prev:embedding", "add_to_input": True},
        "state": {"from": "placed", "n_out": 4, **state},
        "prob": {**models.SOFTMAX, "from": "state"},
    }
    return models.loop(unit, steps=1)


@pytest.mark.slow
def test_an_lm_with_self_attention_gets_a_cache_as_long_as_the_search(attention, tmp_path):
    state = {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "attention_left_only": True}
    path, model = models.save(tmp_path / "lm", positional_lm(**state), models.CLASSES)
    found = search(attention[0], **EVERY, lm=path, lm_scale=0.5)[0]
    assert raw_scores(found) == combined((1, log_probs(attention[1], INPUTS[0])), (0.5, log_probs(model)))


def test_ctc_greedy_search_takes_the_best_path(attention):
    for found, frames in zip(search(attention[0], method="ctc"), INPUTS, strict=True):
        labels, probability, _ = max(models.ctc_paths(posteriors(attention[1], frames)), key=lambda path: path[1])
        assert raw_scores(found) == {tuple(filter(None, labels)): approx(math.log(probability), abs=1e-5)}


@pytest.mark.slow
def test_ctc_prefix_search_with_a_prior_and_a_network_lm(attention, tmp_path):
    # The LM's positions must count labels, not frames.
    lm = models.save(tmp_path / "lm", positional_lm(**{"class": "rec", "unit": "lstm"}), models.CLASSES)
    prior = np.array([0.1, 0.1, 0.2, 0.1, 0.5])
    write_prior(tmp_path / "prior.json", prior)
    options = {"prior": tmp_path / "prior.json", "prior_scale": 0.5, "lm": lm[0], "lm_scale": 0.7}
    options |= {"beam_size": 128, "n_best": 128, "ctc_emits_end_label": False, "suppressed_labels": [0]}
    found = search(attention[0], compiled=True, method="ctc", length_reward=0.3, **options)[1]
    scores = models.ctc_log_probs(posteriors(attention[1], INPUTS[1]) / prior**0.5)
    sentences = [labels for labels in scores if 0 not in labels]
    lengths = {labels: len(labels) for labels in sentences}
    terms = (1, scores), (0.7, log_probs(lm[1], sentences=sentences)), (0.3, lengths)
    assert raw_scores(found) == combined(*terms, sentences=sentences)


def test_a_word_lm_over_a_ctc_model_whose_blank_is_a_label(tmp_path):
    network = {"output": linear("data", 4)}
    vocabulary = Characters(["_", " ", "a", "b"], unknown=None, end_label=None)
    path, model = models.save(tmp_path / "m", network, vocabulary=vocabulary, search_options={"blank_label": 0})
    words = {"</s>": 0.3, "<unk>": 0.1, "ab": 0.3, "a": 0.1, "bb": 0.1, "aba": 0.1}
    arpa = models.write_arpa(tmp_path / "lm.arpa", words)
    found = search(path, **EVERY, lm=arpa, lm_scale=0.5, word_reward=1.0, unknown_word_penalty=2.0)[1]

    logits = np.exp(model.forward({"data": [INPUTS[1]]})["output"][0])
    acoustic = models.ctc_log_probs(np.roll(logits / logits.sum(1, keepdims=True), -1, 1))
    expected = {}
    for shifted, score in acoustic.items():
        labels = tuple(label + 1 for label in shifted)
        known = [word if word in words else "<unk>" for word in vocabulary.decode(labels).split()]
        expected[labels] = score + 0.5 * (models.arpa_log_prob(known, words) + len(known) - 2 * known.count("<unk>"))
    assert raw_scores(found) == approx(expected, abs=1e-4)


def transducer():
    """One label or blank a frame, from the frame alone, so that each path's score is a plain product."""
    unit = {
        "prob": {"class": "softmax", "from": "data", "n_out": 5, "loss": "ce", "target": "alignment"},
        "output": {"class": "choice", "from": "prob", "target": "alignment", "length_normalization": False},
    }
    return {"output": {"class": "rec", "from": "data", "unit": unit}}


def test_a_transducer_sums_over_alignments_and_its_lm_skips_blanks(tmp_path):
    extern_data = {**models.EXTERN_DATA, "alignment": {"dim": 5, "sparse": True}}
    defaults = {"blank_label": 4, "merge_paths": True, "suppressed_labels": [0]}
    path, model = models.save(tmp_path / "m", transducer(), extern_data, search_options=defaults)
    arpa = models.write_arpa(tmp_path / "lm.arpa", UNIGRAMS)
    found = search(path, **EVERY, lm=arpa, lm_scale=0.5)[1]

    batch = {"data": [INPUTS[1]], "alignment": [np.zeros(3, np.int32)]}
    totals = {}
    for _, probability, steps in models.ctc_paths(model.forward(batch, ["output/prob"])["output/prob"][0]):
        labels = tuple(label for label in steps if label != 4)
        if 0 not in labels:
            weight = math.prod(UNIGRAMS[VOCABULARY.labels[label]] ** 0.5 for label in labels)
            totals[labels] = totals.get(labels, 0) + probability * weight
    assert raw_scores(found) == approx({labels: math.log(total) for labels, total in totals.items()}, abs=1e-4)


@pytest.mark.slow
def test_models_that_do_not_fit_are_refused(attention, tmp_path):
    shuffled = Words(["</s>", "<unk>", "b", "a"])
    other, _ = models.save(tmp_path / "lm", models.language_model(), models.CLASSES, vocabulary=shuffled)
    with pytest.raises(HighbeamError, match="label 2 is 'b', but the searched model's is 'a'"):
        search(attention[0], lm=other, lm_scale=1)
    with pytest.raises(HighbeamError, match="not a language model: it reads the input 'data'"):
        search(attention[0], lm=attention[0], lm_scale=1)
    with pytest.raises(HighbeamError, match="word_reward needs an n-gram model over words"):
        search(attention[0], lm=models.write_arpa(tmp_path / "lm.arpa", UNIGRAMS), lm_scale=1, word_reward=1)
    with pytest.raises(HighbeamError, match="'output' is no such layer"):
        search(attention[0], method="ctc", ctc_layer="output")
    with pytest.raises(HighbeamError, match="prior corrects CTC posteriors, so it needs method='ctc'"):
        search(attention[0], prior="prior.json", prior_scale=1)
