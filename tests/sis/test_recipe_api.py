"""The recipe API, within one process."""

import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.errors import HighbeamError
from highbeam_sis.core import Job, Task, tk
from highbeam_sis.core.delayed_ops import DelayedJoin
from highbeam_sis.core.job_path import VariableNotSet
from highbeam_sis.in_process import experiment
from highbeam_sis.requirements import asked_for, to_request


class Store(Job):
    def __init__(self, value):
        self.value = value
        self.calls = []
        self.out = self.output_var("value")

    def run(self, *arguments):
        self.calls.append(arguments)
        if not arguments:
            self.out.set(self.value)


@pytest.fixture(autouse=True)
def _in_experiment(tmp_path):
    with experiment(tmp_path):
        yield


def test_equal_arguments_give_one_job_which_holds_copies():
    values = [1]
    job = Store(values)
    values.append(2)
    assert job is Store(value=[1])
    assert job.value == [1]


def test_inputs_are_found_in_values_but_not_in_keys():
    a, b, c = (Store(name).out for name in "abc")
    assert Store({"x": [(a + 1,)], b: 0, "_sis_skipped": c})._sis_inputs == {a}


def test_a_pickled_path_is_absolute_and_has_no_creator():
    path = Store(1).out
    copy = pickle.loads(pickle.dumps(path))
    assert (copy.path, copy.creator) == (path.get_path(), None)


def test_delayed_values():
    x = Store(7).out
    assert x.fallback(0).get() == 0
    assert x.get() is None
    tk.run(x)
    delayed = [1 + x, 10 - x, x * 2, x / 2, 15 // x, x % 4, pow(x, 2, 5), round(x / 3, 1), x.fallback(0)]
    assert [value.get() for value in delayed] == [8, 3, 14, 3.5, 2, 3, 4, 2.3, 7]
    assert str(DelayedJoin([x.rformat("{:02}").replace("0", "o"), tk.Delayed("ab")[1]], "-")) == "o7-b"
    assert tk.Delayed(max)(x, 3).get() == x.function(max, 3).get() == 7


literals = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def test_a_variable_gives_back_what_was_set(tmp_path):
    @given(literals, st.booleans())
    def check(value, pickled):
        variable = tk.Variable("value", pickle=pickled)
        variable.set(value)
        assert variable.get() == value

    check()
    tk.Variable("nan").set([math.nan])
    assert math.isnan(tk.Variable("nan").get()[0])


def test_a_variable_is_parsed_and_never_executed(tmp_path):
    with pytest.raises(VariableNotSet):
        tk.Variable("value").get()
    (tmp_path / "value").write_text("open('made', 'w')")
    with pytest.raises(HighbeamError, match="no Python literal"):
        tk.Variable("value").get()
    assert not (tmp_path / "made").exists()


def test_task_ids_share_the_arguments_evenly_and_in_order():
    @given(st.integers(1, 30), st.integers(0, 8))
    def check(count, parallel):
        job, task = Store(0), Task("run", args=range(count), parallel=parallel)
        task.set_job(job)
        job.calls, shares = [], []
        for task_id in task.task_ids():
            task.call(task_id)
            shares.append(len(job.calls) - sum(shares))
        assert job.calls == [(index,) for index in range(count)]
        assert shares == sorted(shares, reverse=True)
        assert shares[0] - shares[-1] <= 1

    check()


def test_set_rqmt_replaces_and_update_rqmt_merges():
    class Big(Store):
        def tasks(self):
            yield Task("run", rqmt={"cpu": 4, "mem": 8})

    assert Big(1).set_rqmt("run", {"mem": 2})._sis_tasks()[0].rqmt() == {"mem": 2}
    assert Big(2).update_rqmt("run", {"mem": 2})._sis_tasks()[0].rqmt() == {"cpu": 4, "mem": 2}


def test_a_raised_requirement_stays_until_the_recipe_changes_it(monkeypatch):
    monkeypatch.setattr(tk.gs, "check_engine_limits", lambda rqmt, task: rqmt)
    task = Task("run", rqmt={"mem": "512M", "time": "1:30:00"})
    asked = asked_for(task, {})
    assert asked == {"cpu": 1, "gpu": 0, "mem": 0.5, "time": 1.5}
    raised = to_request(task, asked, [asked], {"out_of_memory": True, "used_time": 1.45})
    assert (raised["mem"], raised["time"]) == (1, 3)
    later = to_request(task, {**asked, "time": 2}, [asked, raised], None)
    assert (later["mem"], later["time"]) == (1, 2)
