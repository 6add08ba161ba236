import numpy as np
import pytest
import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search import Ensemble, Fusion, SearchOptions, Step, Term, beam_search, hypotheses, rescore
from highbeam.search.logspace import scaled
from tests.search.toy import Toy, assert_ranked_like, compiled, row_of, sequences, step_scores, toy_memory

MEMORY = [toy_memory(seed, 2) for seed in range(3)]
WIDE = SearchOptions(15, keep_final_state=False)
PATHS = [[*labels, 0] for labels in sequences([1, 2], range(3))] + sequences([1, 2], [3])


def search(decoder, memory):
    return beam_search(decoder, memory, WIDE, max_lengths=[3, 3], max_steps=3)


def check(result, combine):
    """`combine` maps the three models' step scores to the joint ones."""
    for row, found in enumerate(hypotheses(result)):
        scores = {
            tuple(filter(None, path)): [step_scores(row_of(each, row), path) for each in MEMORY] for path in PATHS
        }
        assert_ranked_like(found, {labels: combine(np.array(each)).mean() for labels, each in scores.items()})


def test_one_program_serves_all_scales():
    traces = []

    def run(memory, scales):
        traces.append(scales)
        return search(Fusion(*(Term(Toy(), scales[key], key) for key in range(3))), memory)

    program = compiled(run)
    for scales in np.array([[1, 0.4, -0.3], [1, 0, 0], [0.3, 0.3, 0.4]], np.float32):
        check(program(MEMORY, scales), scales.__matmul__)
    assert len(traces) == 1


@pytest.mark.slow
def test_ensemble_averages_probabilities():
    ensemble = Ensemble(Term(Toy(), 2, 0), Term(Toy(), 1, 1), Term(Toy(), 1, 2))
    check(compiled(lambda memory: search(ensemble, memory))(MEMORY), lambda x: np.log([0.5, 0.25, 0.25] @ np.exp(x)))


@pytest.mark.slow
def test_rescoring_a_complete_list_equals_fusion():
    result = compiled(lambda memory: rescore(search(Toy(), memory[0]), WIDE, Toy(), memory[1], scale=0.7))(MEMORY)
    check(result, lambda scores: scores[0] + 0.7 * scores[1])
    np.testing.assert_allclose(result.raw_scores, result.scores * result.steps, rtol=1e-5)


def test_a_negative_scale_forbids_the_early_stop():
    def never_gains(scale):
        fusion = Fusion(Term(Toy(), key=0), Term(Toy(), scale, 1))
        step = Step(0, tf.zeros([2, 1], tf.int32), tf.zeros([2, 1]), MEMORY)
        return bool(fusion.before_step(fusion.initial_state(MEMORY, 1), step).never_gains)

    assert [never_gains(0.5), never_gains(-0.5)] == [True, False]


@pytest.mark.parametrize(("scale", "expected"), [(2.0, [-np.inf, -2]), (0.0, [0, 0]), (-1.0, [-np.inf, 1])])
def test_only_a_scale_of_zero_allows_the_impossible(scale, expected):
    assert list(scaled(tf.constant([-np.inf, -1]), scale)) == expected


def test_different_vocabularies_are_refused():
    with pytest.raises(HighbeamError, match="Model 2 of a fusion has 4 labels, but the first has 3"):
        search(Fusion(Term(Toy(), key=0), Term(Toy(), key=1)), [MEMORY[0], toy_memory(0, 2, labels=4)])
