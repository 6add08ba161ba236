import functools
import itertools
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from highbeam.batch import Stream
from highbeam.errors import HighbeamError
from highbeam.search import (
    CtcPrefixScorer,
    Fusion,
    SearchOptions,
    Term,
    beam_search,
    ctc_align,
    ctc_greedy_search,
    ctc_prefix_search,
    hypotheses,
    subtract_prior,
)
from tests.search.alignments import ctc_paths, ctc_sums, posteriors
from tests.search.toy import Toy, assert_ranked_like, compiled, row_of, sequences, step_scores, toy_memory

LENGTHS = [4, 1, 0, 3]
SEEDS = st.integers(0, 10**6)
few_examples = settings(max_examples=8)


@functools.cache
def prefix_program(beam_size, blank):
    return compiled(lambda log_probs: ctc_prefix_search(log_probs, SearchOptions.with_blank(beam_size, blank)))


@few_examples
@given(SEEDS)
def test_prefix_scores_are_sums_over_alignments(seed):
    log_probs = posteriors(seed, LENGTHS, 3)
    for row, found in enumerate(hypotheses(prefix_program(32, 1)(log_probs))):
        assert_ranked_like(found, ctc_sums(log_probs, row, 1))
        assert all(each.finished == (LENGTHS[row] > 0) for each in found)


def textbook_prefix_search(frames, beam_size, blank):
    beam = {(): np.array([1.0, 0.0])}
    for probs in np.exp(frames.astype(np.float64)):
        following = defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_label) in beam.items():
            following[prefix] += [(in_blank + in_label) * probs[blank], in_label * probs[prefix[-1]] if prefix else 0]
            for label in set(range(len(probs))) - {blank}:
                following[(*prefix, label)][1] += (in_blank + in_label * (prefix[-1:] != (label,))) * probs[label]
        beam = dict(sorted(following.items(), key=lambda item: -item[1].sum())[:beam_size])
    return {prefix: np.log(both.sum()) for prefix, both in beam.items()}


@pytest.mark.slow
@pytest.mark.parametrize("labels", [5, 12])
@few_examples
@given(SEEDS)
def test_narrow_prefix_search_prunes_like_the_textbook(labels, seed):
    log_probs = posteriors(seed, [30, 11], labels)
    log_probs.values[..., [0, 4]] += 1.5  # so that blanks, repeats and merges are common
    for row, found in enumerate(hypotheses(prefix_program(4, 4)(log_probs))):
        assert_ranked_like(found, textbook_prefix_search(log_probs.values[row, : log_probs.lengths[row]], 4, 4))


@pytest.mark.slow
@pytest.mark.parametrize(("blank", "lm_labels", "lm_end_label"), [(0, 3, 0), (2, 2, None)])
def test_prefix_search_with_language_model_prior_and_reward(blank, lm_labels, lm_end_label):
    log_probs, lm_memory = posteriors(1, LENGTHS, 3), toy_memory(2, len(LENGTHS), lm_labels)
    prior = np.log([0.7, 0.2, 0.1], dtype=np.float32)

    def run(log_probs, lm_memory, lm_scale, prior_scale, reward):
        corrected = log_probs._replace(values=subtract_prior(log_probs.values, prior, prior_scale))
        options, lm = SearchOptions.with_blank(32, blank, length_reward=reward), Fusion(Term(Toy(), lm_scale))
        return ctc_prefix_search(corrected, options, lm=lm, lm_memory=lm_memory, lm_end_label=lm_end_label)

    result = compiled(run)(log_probs, lm_memory, *(np.array(scale, np.float32) for scale in (0.6, 0.3, 0.8)))
    corrected = log_probs._replace(values=log_probs.values - 0.3 * prior)
    for row in (0, 1, 3):
        expected = {
            labels: score
            + 0.6 * sum(step_scores(row_of(lm_memory, row), [*labels] + [0] * (lm_end_label == 0)))
            + 0.8 * len(labels)
            for labels, score in ctc_sums(corrected, row, blank).items()
        }
        assert_ranked_like(hypotheses(result)[row], expected)


def test_greedy_search_collapses_the_best_path():
    log_probs = posteriors(3, [6, 0, 5, 1], 3)
    result = compiled(lambda log_probs: ctc_greedy_search(log_probs, 2))(log_probs)
    for row, [found] in enumerate(hypotheses(result)):
        score, path, labels = max(
            (*best, labels) for labels, each in ctc_paths(log_probs, row, 2).items() for best in each
        )
        assert found == (list(labels), pytest.approx(score), pytest.approx(score), row != 1)
        assert list(result.frames[row, 0, : len(labels)]) == [start for start, _ in label_spans(path, 2)]


def label_spans(path, blank):
    runs = [(label, list(run)) for label, run in itertools.groupby(range(len(path)), path.__getitem__)]
    return [(run[0], run[-1] + 1) for label, run in runs if label != blank]


align_program = compiled(lambda log_probs, labels: ctc_align(log_probs, labels, 2))


@given(SEEDS, st.lists(st.lists(st.integers(0, 1), max_size=3), min_size=4, max_size=4))
def test_forced_alignment_is_the_best_path_for_the_labels(seed, targets):
    log_probs = posteriors(seed, [5, 2, 0, 4], 3)
    padded = np.array([target + [-7] * (3 - len(target)) for target in targets], np.int32)
    alignment = align_program(log_probs, Stream(padded, np.array([len(each) for each in targets], np.int32)))
    for row, target in enumerate(targets):
        score, path = max(ctc_paths(log_probs, row, 2)[tuple(target)], default=(-np.inf, []))
        spans = label_spans(path, 2)
        assert alignment.scores[row] == pytest.approx(score, abs=1e-4)
        assert list(zip(alignment.starts[row], alignment.ends[row], strict=True)) == spans + [(0, 0)] * (3 - len(spans))
        means = [log_probs.values[row, start:end, path[start]].mean() for start, end in spans]
        np.testing.assert_allclose(alignment.label_scores[row, : len(spans)], means, atol=1e-5)


def test_labels_that_cannot_be_aligned_are_marked():
    labels = Stream(np.array([[0, 2, 0], [1, 1, 0], [0, 0, 0], [1, 9, 0]], np.int32), np.array([2, 2, 1, 2], np.int32))
    assert list(align_program(posteriors(0, [5, 2, 0, 4], 3), labels).scores) == [-np.inf] * 4


@functools.cache
def joint_program(blank, emits_end_label):
    scorer = CtcPrefixScorer(blank, 3, emits_end_label=emits_end_label)

    def run(attention, log_probs, weight):
        decoder = Fusion(Term(Toy(), 1 - weight, "attention"), Term(scorer, weight, "ctc"))
        memory = {"attention": attention, "ctc": scorer.memory(log_probs)}
        options = SearchOptions(32, length_normalization=False, keep_final_state=False)
        return beam_search(decoder, memory, options, max_lengths=[5] * 3, max_steps=5)

    return compiled(run)


@pytest.mark.parametrize(("blank", "emits_end_label"), [pytest.param(0, False, marks=pytest.mark.slow), (3, True)])
@few_examples
@given(SEEDS)
def test_joint_search_equals_enumeration(blank, emits_end_label, seed):
    attention, log_probs = toy_memory(seed, 3), posteriors(seed, [4, 1, 3], max(3, blank + 1))
    result = joint_program(blank, emits_end_label)(attention, log_probs, np.array(0.3, np.float32))
    for row, found in enumerate(hypotheses(result)):
        sums = ctc_sums(log_probs, row, blank)
        expected = {
            tuple(labels): 0.7 * sum(step_scores(row_of(attention, row), [*labels, 0])) + 0.3 * sums[target]
            for labels in sequences([1, 2], range(5))
            if (target := (*labels, *[0] * emits_end_label)) in sums
        }
        assert_ranked_like(found, expected)
        for slot, each in enumerate(found):
            for length in [] if emits_end_label else range(1, len(each.labels) + 1):
                prefix = each.labels[:length]
                starting_so = np.logaddexp.reduce([s for labels, s in sums.items() if list(labels[:length]) == prefix])
                so_far = 0.7 * sum(step_scores(row_of(attention, row), prefix)) + 0.3 * starting_so
                assert result.step_scores[row, slot, :length].sum() == pytest.approx(so_far, abs=1e-3)


def test_nan_in_real_frames_is_reported():
    log_probs = posteriors(0, LENGTHS, 3)
    log_probs.values[3, 1, 2] = np.nan
    for result in (prefix_program(32, 1)(log_probs), ctc_greedy_search(log_probs, 1)):
        with pytest.raises(HighbeamError, match=r"NaN or \+inf in the scores of row 3"):
            hypotheses(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ctc_greedy_search(x, 3), "blank_label names label 3, but labels are 0 to 2"),
        (lambda x: ctc_prefix_search(x, SearchOptions(4)), "needs the options blank_label and end_label=None"),
        (lambda x: ctc_prefix_search(x, SearchOptions.with_blank(4, 2, merge_paths=False)), "merge_paths must be True"),
        (lambda x: subtract_prior(x.values, np.zeros(2), 1.0), r"prior has shape \(2,\), but the model has 3 labels"),
        (lambda x: CtcPrefixScorer(0, 2).memory(x), "CTC has 3 labels with blank 0"),
        (
            lambda x: ctc_prefix_search(x, SearchOptions.with_blank(4, 2), lm=Toy(), lm_memory=toy_memory(0, 4, 5)),
            "language model has 5 labels",
        ),
    ],
)
def test_mismatches_are_refused(call, message):
    with pytest.raises(HighbeamError, match=message):
        call(posteriors(0, LENGTHS, 3))
