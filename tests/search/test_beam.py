import numpy as np
import pytest
import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.search import Outcome, Proposal, SearchOptions, beam_search, greedy_search, hypotheses, prune, reorder
from tests.search.toy import Toy, compiled, hidden_after, next_log_probs, row_of, sequences, step_scores, toy_memory

LIMITS = np.array([7, 0, 3, 9, 1, 9, 5, 9] * 3, np.int32)


def returnn_search(weights, beam_size, limit):
    """RETURNN's rule for one sequence: an ended score grows by (t + 1) / t at each later step."""
    beam = [(0.0, [])]
    for t in range(limit):
        candidates = []
        for score, labels in beam:
            if labels[-1:] == [0]:
                candidates.append((score * (t + 1) / t, labels))
            else:
                candidates += [(score + p, [*labels, label]) for label, p in enumerate(next_log_probs(weights, labels))]
        beam = sorted(candidates, reverse=True)[:beam_size]
    return [labels for _, labels in beam]


@pytest.mark.parametrize(
    "options", [SearchOptions(4), pytest.param(SearchOptions(4, n_best=2, tail_rows=5), marks=pytest.mark.slow)]
)
def test_default_rule_is_returnns_for_each_sequence_alone(options):
    memory = toy_memory(1, len(LIMITS), labels=5)
    result = compiled(lambda memory: beam_search(Toy(), memory, options, max_lengths=LIMITS, max_steps=9))(memory)
    for row, found in enumerate(hypotheses(result)):
        weights = row_of(memory, row)
        expected = returnn_search(weights, options.beam_size, LIMITS[row])[: options.n_best]
        assert [each.labels + [0] * each.finished for each in found] == expected
        for slot, labels in enumerate(expected):
            scores = step_scores(weights, labels)
            assert found[slot].raw_score == pytest.approx(sum(scores), abs=1e-3)
            assert found[slot].score == pytest.approx(sum(scores) / max(len(labels), 1), abs=1e-3)
            np.testing.assert_allclose(result.step_scores[row, slot], scores + [0] * (9 - len(labels)), atol=1e-3)
            np.testing.assert_allclose(
                result.final_state["hidden"][row, slot], hidden_after(weights, labels), atol=1e-3
            )
            for index in range(len(labels)):
                hidden = hidden_after(weights, labels[: index + 1])
                np.testing.assert_allclose(result.records[row, slot, index], hidden, atol=1e-3)


def search(decoder, memory, options, steps=4, **more):
    memory = tf.nest.map_structure(tf.constant, memory)
    return beam_search(
        decoder, memory, options, max_lengths=np.full(len(memory["start"]), steps), max_steps=steps, **more
    )


def test_greedy_search_takes_the_best_label_until_the_end():
    memory = toy_memory(2, len(LIMITS), labels=5)
    result = compiled(lambda memory: greedy_search(Toy(), memory, max_lengths=LIMITS, max_steps=9))(memory)
    for row, limit in enumerate(LIMITS):
        path = []
        while len(path) < limit and path[-1:] != [0]:
            path.append(next_log_probs(row_of(memory, row), path).argmax())
        assert list(result.labels[row, 0]) == path + [0] * (9 - len(path))
        assert (result.finished[row, 0], result.lengths[row, 0]) == (0 in path, np.count_nonzero(path))


@pytest.mark.parametrize(("rows", "labels", "beam_size"), [(1, 2, 5), (3, 40, 4), (5, 1031, 5), (1, 4096, 20)])
def test_prune_equals_a_stable_sort(rows, labels, beam_size):
    totals = np.random.default_rng(0).integers(-labels, 0, [6, rows, labels]).astype(np.float32)
    totals[1, :, 1:] = -np.inf
    choice = compiled(lambda totals: prune(totals, beam_size))(totals)
    flat = totals.reshape(6, -1)
    expected = np.argsort(-flat, axis=1, kind="stable")[:, :beam_size]
    np.testing.assert_array_equal((choice.parents * labels + choice.labels)[:, : flat.shape[1]], expected)
    np.testing.assert_array_equal(choice.scores[:, : flat.shape[1]], np.take_along_axis(flat, expected, 1))
    assert (choice.scores[:, flat.shape[1] :] == -np.inf).all()


class TwoChoices(Toy):
    """Takes two labels a step, with a wider beam between them, and ends when the second is 0."""

    def before_step(self, state, step):
        first = super().before_step(state, step)
        choice = prune(tf.where(step.live[..., None], first.totals(step), -np.inf), 60)
        state = super().after_step(reorder(first.state, choice.parents), step._replace(labels=choice.labels)).state
        second = super().before_step(state, step)
        return Proposal(second.log_probs, (second.state, choice.labels), parents=choice.parents, scores=choice.scores)

    def after_step(self, state, step):
        return Outcome(super().after_step(state[0], step).state, ended=step.labels == 0, records=state[1])


def test_two_choices_in_a_step_equal_enumeration():
    memory = toy_memory(4, 2)
    result = search(TwoChoices(), memory, SearchOptions(57, end_label=None, length_normalization=False), steps=2)
    for row in range(2):
        expected = [path for path in sequences(range(3), [2, 4]) if (path[1] == 0) == (len(path) == 2)]
        pairs = np.stack([result.records[row], result.labels[row]], 2).reshape(57, 4)
        found = [list(path[: 2 * steps]) for path, steps in zip(pairs, result.steps[row].numpy(), strict=True)]
        assert sorted(found) == sorted(expected)
        scores = [sum(step_scores(row_of(memory, row), path)) for path in found]
        np.testing.assert_allclose(result.scores[row], scores, atol=1e-4)
        assert list(result.finished[row].numpy()) == [path[-1] == 0 for path in found]


class Forgetful(Toy):
    def before_step(self, state, step):
        proposal = super().before_step(state, step)
        return proposal._replace(
            log_probs=0.5 * step.scores[..., None] + proposal.log_probs, is_total=True, never_gains=False
        )


def test_a_proposal_may_give_total_scores():
    memory = toy_memory(5, 3)
    for row, found in enumerate(hypotheses(search(Forgetful(), memory, SearchOptions(3)))):
        for each in found:
            scores = step_scores(row_of(memory, row), each.labels + [0] * each.finished)
            assert each.raw_score == pytest.approx(np.polyval(scores, 0.5), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("apart", [False, True])
def test_nan_is_reported_by_id_and_spares_the_neighbours(apart):
    options, clean = SearchOptions(2, separate_finished=apart, n_best=1), toy_memory(6, 3, labels=600)
    broken = clean | {"embed": clean["embed"] * np.array([1, 1, np.nan], np.float32)[:, None, None]}
    program = compiled(lambda memory: beam_search(Toy(), memory, options, max_lengths=[4, 4, 4], max_steps=4))
    with pytest.raises(HighbeamError, match=r"NaN or \+inf in the scores of 'c'"):
        hypotheses(program(broken), ids="abc")
    assert hypotheses(program(broken), ids="ab") == hypotheses(program(clean))[:2]


def test_a_sequence_with_no_possible_label_is_marked():
    result = search(Toy(), toy_memory(7, 1), SearchOptions(2, suppressed_labels=(1, 2), min_length=1))
    assert hypotheses(result) == [[([], -np.inf, -np.inf, False)]]


def test_state_without_a_beam_axis_is_refused():
    class Flat(Toy):
        def initial_state(self, memory, beam_size):
            return memory["start"]

    with pytest.raises(HighbeamError, match=r"initial state .* batch \(2\) and beam \(3\), not \(2, 6\)"):
        search(Flat(), toy_memory(0, 2), SearchOptions(3))
