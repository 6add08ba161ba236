"""Each option against a plain reading of its definition, on models where it changes the result."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from highbeam.batch import Stream
from highbeam.errors import HighbeamError
from highbeam.search import Outcome, Proposal, SearchOptions, beam_search, hypotheses
from tests.search.toy import Toy, attention_of, next_log_probs, row_of, step_scores, toy_memory

BATCH, LABELS, STEPS = 24, 4, 5
MEMORY = toy_memory(3, BATCH, LABELS)
LIMITS = np.resize(np.array([5, 5, 2, 4], np.int32), BATCH)
APART = SearchOptions(3, length_normalization=False, separate_finished=True, keep_final_state=False)


def search(options, decoder=None, **limits):
    limits = {"max_lengths": LIMITS, "max_steps": STEPS} | limits
    return beam_search(decoder or Toy(), tf.nest.map_structure(tf.constant, MEMORY), options, **limits)


def labels_of(result):
    return [[each.labels for each in found] for found in hypotheses(result)]


def lingvo_search(weights, limit, options):
    live, finished = [(0.0, [])], []
    for t in range(limit):
        candidates = []
        for raw, labels in live:
            log_probs = next_log_probs(weights, labels)
            log_probs[list(options.suppressed_labels + options.suppressed_first_labels * (t == 0))] = -math.inf
            forced = options.force_eos_in_last_step and t == limit - 1
            if forced or (
                log_probs[0] > log_probs.max() - (options.valid_eos_max_logit_delta or math.inf)
                and log_probs[0] > (options.local_eos_threshold or -math.inf)
                and t >= (options.min_length or 0)
            ):
                finished.append((raw + log_probs[0], labels))
            candidates += [(raw + p, [*labels, label]) for label, p in enumerate(log_probs) if label and p > -math.inf]
        live = sorted(candidates, reverse=True)[: options.beam_size]
        enough = len(finished) >= (options.beam_size if options.ensure_full_beam else 1)
        if options.stop_margin is not None and enough and live[0][0] <= max(finished)[0] - options.stop_margin:
            break

    def score(hypothesis):
        length = len(hypothesis[1]) + bool(finished)
        return (
            hypothesis[0] / ((length + 5) / 5) ** (options.length_penalty or 0) + (options.length_reward or 0) * length
        )

    return [
        labels for _, labels in sorted(finished or live, key=score, reverse=True)[: options.n_best or options.beam_size]
    ]


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"beam_size": 2}),
        ({}, {"n_best": 1}),
        ({}, {"length_penalty": 2.0}),
        ({}, {"length_reward": 1.0}),
        ({}, {"valid_eos_max_logit_delta": 1.0}),
        ({}, {"local_eos_threshold": -1.5}),
        ({}, {"min_length": 2}),
        ({"local_eos_threshold": -0.5}, {"force_eos_in_last_step": True}),
        ({}, {"suppressed_labels": (2,)}),
        ({}, {"suppressed_first_labels": (0, 1)}),
        ({}, {"stop_margin": 0.5}),
        ({"stop_margin": 0.5}, {"ensure_full_beam": True}),
    ],
    ids=str,
)
def test_option_follows_its_definition_and_changes_the_result(base, change):
    def expected(options):
        return [lingvo_search(row_of(MEMORY, row), LIMITS[row], options) for row in range(BATCH)]

    options = replace(APART, **base, **change)
    assert labels_of(search(options)) == expected(options) != expected(replace(APART, **base))


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"length_normalization": False}),
        ({}, {"length_normalization_exponent": 0.3}),
        ({}, {"separate_finished": True}),
        ({}, {"end_label": 2}),
        ({}, {"min_length": 1}),
        ({}, {"coverage_penalty": 1.0}),
        ({"coverage_penalty": 1.0}, {"target_seq_length_ratio": 4.0}),
    ],
    ids=str,
)
def test_option_changes_the_best_hypothesis(base, change):
    def best(**options):
        result = search(SearchOptions(3, keep_final_state=False, **options), source_lengths=np.full(BATCH, 4))
        return [found[0] for found in labels_of(result)]

    assert best(**base) != best(**base, **change)


class Script:
    """Takes label 1 four times and then ends, for a raw score of -3, with the same attention at each step."""

    def initial_state(self, memory, beam_size):
        return ()

    def before_step(self, state, step):
        log_probs = tf.where(step.index < 4, [[[-math.inf, -0.5]]], [[[-1.0, -math.inf]]])
        return Proposal(log_probs, (), attention=tf.constant([[[0.98, 0.02, 0.0]]]))

    def after_step(self, state, step):
        return Outcome(())


@pytest.mark.parametrize("apart", [False, True])
def test_worked_example_of_length_and_coverage_penalty(apart):
    options = replace(APART, beam_size=1, length_penalty=1, coverage_penalty=0.2, separate_finished=apart)
    [[best]] = hypotheses(beam_search(Script(), (), options, max_lengths=[9], max_steps=9, source_lengths=[2]))
    assert best == ([1, 1, 1, 1], pytest.approx(-2.099, abs=5e-4), -3.0, True)


@pytest.mark.parametrize("more", [{}, {"length_reward": -0.3}, {"separate_finished": True, "coverage_penalty": 0.1}])
def test_early_stop_saves_steps_and_changes_nothing(more):
    options = SearchOptions(3, n_best=1, keep_trellis=True, keep_final_state=False, **more)
    limits = {"max_lengths": np.full(BATCH, 8), "max_steps": 8, "source_lengths": np.full(BATCH, 1)}
    early, full = (search(options, Toy(never_gains), **limits) for never_gains in (True, False))
    assert hypotheses(early) == hypotheses(full)
    assert np.isfinite(early.trellis.raw_scores).sum() < np.isfinite(full.trellis.raw_scores).sum()


def test_minimum_length_is_per_sequence():
    least = np.arange(BATCH, dtype=np.int32) % 3
    expected = [lingvo_search(row_of(MEMORY, i), LIMITS[i], replace(APART, min_length=least[i])) for i in range(BATCH)]
    assert labels_of(search(APART, min_lengths=least)) == expected


@pytest.mark.parametrize(("scored", "apart"), [(False, False), (False, True), (True, False)])
def test_prefix_is_a_free_prompt_unless_it_is_scored(scored, apart):
    prefix = Stream(np.tile([3, 1 if scored else 0], [BATCH, 1]), np.arange(BATCH, dtype=np.int32) % 3)
    options = SearchOptions(2, score_prefix=scored, separate_finished=apart, suppressed_first_labels=(0, 3))
    for row, found in enumerate(hypotheses(search(options, prefix=prefix, max_lengths=np.full(BATCH, STEPS)))):
        forced = prefix.lengths[row]
        for each in found:
            assert each.labels[:forced] == list(prefix.values[row, :forced])
            assert each.labels[forced] in (1, 2)
            scores = step_scores(row_of(MEMORY, row), each.labels + [0] * each.finished)[0 if scored else forced :]
            assert (each.raw_score, each.score) == pytest.approx((sum(scores), np.mean(scores)), abs=1e-4)


@pytest.mark.parametrize("apart", [False, True])
def test_attention_and_trellis_follow_the_hypotheses(apart):
    result = search(SearchOptions(3, separate_finished=apart, keep_attention=True, keep_trellis=True))
    labels, parents, raw_scores = map(np.asarray, result.trellis)
    for row, found in enumerate(hypotheses(result)):
        weights = row_of(MEMORY, row)
        for slot, each in enumerate(found):
            path = each.labels + [0] * each.finished
            np.testing.assert_allclose(result.attention[row, slot, : len(path)], attention_of(weights, path), atol=1e-4)
            np.testing.assert_array_equal(
                result.final_state["hidden"][row, slot], result.records[row, slot, len(path) - 1]
            )
        for last, slot in np.argwhere(np.isfinite(raw_scores[row])):
            path, score = [], raw_scores[row, last, slot]
            for index in range(last, -1, -1):
                path, slot = [labels[row, index, slot], *path], parents[row, index, slot]
            assert score == pytest.approx(sum(step_scores(weights, path)), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "beam_size must be a whole number from 1"),
        ({"beam_size": 2.5}, "beam_size must be a whole number"),
        ({"n_best": 5}, r"n_best \(5\) exceeds beam_size \(4\)"),
        ({"length_penalty": 0.6}, "length_penalty replaces length_normalization"),
        ({"length_normalization": 0.6}, "Lingvo's exponent is length_penalty"),
        ({"length_reward": math.nan}, "length_reward must be a finite number"),
        ({"length_reward": "1"}, "length_reward must be a finite number"),
        ({"stop_margin": -1}, "stop_margin must not be negative"),
        ({"ensure_full_beam": True}, "ensure_full_beam needs stop_margin"),
        ({"merge_paths": True}, "merge_paths needs blank_label"),
        ({"blank_label": 0}, "blank_label and end_label are both 0"),
        ({"end_label": None, "min_length": 2}, "min_length needs end_label"),
        ({"suppressed_labels": (0,)}, "suppressed_labels holds end_label"),
        ({"ends_at_limit": True, "force_eos_in_last_step": True}, "ends_at_limit and force_eos_in_last_step"),
        ({"suppressed_labels": (9,)}, "suppressed_labels names label 9, but labels are 0 to 3"),
        ({"coverage_penalty": 0.2}, "coverage_penalty needs source_lengths"),
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(HighbeamError, match=message):
        search(SearchOptions(**{"beam_size": 4} | options))


def test_options_need_no_tensorflow():
    code = "import sys; from highbeam.search import SearchOptions; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
