import numpy as np
import pytest

from highbeam.search import SearchOptions, beam_search, hypotheses
from tests.search.toy import Toy, compiled, hidden_after, next_log_probs, row_of, step_scores, toy_memory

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


@pytest.mark.parametrize("options", [SearchOptions(4), SearchOptions(1), SearchOptions(4, n_best=2, tail_rows=5)])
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
