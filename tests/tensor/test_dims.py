import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import highbeam
from highbeam import FeatureDim, HighbeamError, SpatialDim

TIME, OTHER = SpatialDim("time"), SpatialDim("other")

OPERATIONS = {
    "add": (lambda dim, k: dim + k, lambda n, m, k: n + k),
    "subtract": (lambda dim, k: dim - k, lambda n, m, k: n - k),
    "multiply": (lambda dim, k: k * dim, lambda n, m, k: n * k),
    "floor": (lambda dim, k: dim // k, lambda n, m, k: n // k),
    "ceiling": (lambda dim, k: dim.ceil_div(k), lambda n, m, k: -(-n // k)),
    "add dim": (lambda dim, k: dim + OTHER, lambda n, m, k: n + m),
    "multiply dim": (lambda dim, k: dim * OTHER, lambda n, m, k: n * m),
}
formulas = st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), st.integers(1, 6)), max_size=6)


def derive(formula):
    dim = TIME
    for name, k in formula:
        dim = OPERATIONS[name][0](dim, k)
    return dim


@settings(max_examples=300)
@given(formulas, st.integers(0, 50), st.integers(0, 9))
def test_the_normal_form_computes_what_the_operations_do(formula, time, other):
    expected = time
    for name, k in formula:
        expected = OPERATIONS[name][1](expected, other, k)
    assert derive(formula).evaluate({TIME: time, OTHER: other}.__getitem__) == expected


@settings(max_examples=100)
@given(formulas)
def test_identity_survives_pickling_and_printing(formula):
    dim = derive(formula)
    assert pickle.loads(pickle.dumps(dim)) == dim
    assert eval(repr(dim), vars(highbeam).copy()) == dim


def test_equal_formulas_are_one_dim():
    assert (TIME + 2 + 2 - 4, 2 * TIME // 2, TIME + OTHER - OTHER) == (TIME,) * 3
    assert TIME.ceil_div(2).ceil_div(3) == TIME.ceil_div(6)
    assert TIME + OTHER == OTHER + TIME
    assert TIME // 2 * 2 != TIME
    assert (FeatureDim("a", 3) * FeatureDim("b", 4) + 1).size == 13


def test_equal_sizes_are_not_one_dim():
    assert FeatureDim("key", 8) != FeatureDim("query", 8)
    assert FeatureDim("key", 8) + 1 != FeatureDim("key", 7) + 1


@pytest.mark.parametrize(
    "mistake", [lambda: FeatureDim("a", 0), lambda: TIME // 0, lambda: TIME - TIME, lambda: FeatureDim("a", 2) - 2]
)
def test_impossible_dims_are_refused(mistake):
    with pytest.raises(HighbeamError):
        mistake()


def test_dims_need_no_tensorflow():
    code = "import sys, highbeam; highbeam.SpatialDim('t') + 1; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
