"""Mistakes, failed and interrupted tasks, and managers that die."""

import random
import signal
import time

import pytest

from tests.sis.lab import TWO_CORES, finish, wait_until

KILL = "os.kill(os.getpid(), 9)"


def test_a_failure_shows_the_log_and_spares_other_jobs(lab):
    lab.configure("""want(Step("after", Step("bad", code="print('last words'); 1 / 0").out), Step("other"))""")
    for _ in range(2):
        output = lab.run(status=1)
        assert "last words" in output
        assert "ZeroDivisionError" in output
    assert sorted(lab.ran()) == ["bad", "other"]


def test_a_highbeam_error_in_a_task_is_one_message(lab):
    code = "from highbeam.errors import *; print('chatter'); raise HighbeamError('a.txt, line 3: no tab')"
    lab.configure(f"want(Step('a', code={code!r}))")
    output = lab.run(status=1)
    assert "FAILED    a: a.txt, line 3: no tab\n  Log: " in output
    assert "Traceback" not in (lab / "alias/a/log.run.1").read_text()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Value(valeu=1)", "config/__init__.py, line 4: Value: unknown argument 'valeu'. Did you mean 'value'?"),
        ("Value(lambda: 1)", "Value: Cannot hash <function"),
        ("x = []; x.append(x); Value(x)", "Value: an argument contains itself"),
        ("tk.register_output('a', 'b')", "must be a tk.Path or tk.Variable, not str"),
        ("import sisyphus.son_of_grid_engine", "locally or on Slurm only. Install upstream Sisyphus"),
        ("want(Step('a', tk.Path('/no/such')))", "Missing input: /no/such"),
        ("want(Step('a', rqmt={'gpu': 1}))", "a: It asks for 1 GPU(s), and the local engine has 0."),
        ("want(Step('a', rqmt={'mem': 'lots'}))", "rqmt['mem'] must be a number of GB"),
        ("want(Step('b', Step('a', code='os.remove(self.out)').out))", "out does not exist, although its job has"),
    ],
)
def test_mistakes_get_one_message(lab, body, message):
    lab.set("WAIT_PERIOD_FOR_INPUTS_AVAILABLE = 0")
    lab.configure(body)
    output = lab.run(status=1)
    assert message in output
    assert "Traceback" not in output


def test_config_names(lab):
    (lab / "config/small.py").write_text("from toy import *\ndef make(name, n): want(Step(name * n))")
    assert lab.run("config/smal.py", status=1).endswith("Did you mean 'config/small.py'?\n")
    assert lab.run("config.small.mak", status=1).endswith("Did you mean 'make'?\n")
    assert "no output is registered" in lab.run("config/small.py")
    assert "no default config" in lab.run(status=1)
    lab.run("./config/small.make('a', 2)")
    assert lab.ran() == ["aa"]


def test_a_file_in_the_way_of_a_link_is_kept(lab):
    (lab / "output").mkdir()
    (lab / "output/a").write_text("notes")
    lab.configure("want(Step('a'))")
    assert "output/a is not a link" in lab.run(status=1)
    assert (lab / "output/a").read_text() == "notes"


def test_a_link_is_never_made_inside_a_job(lab):
    lab.configure("want(Step('a/b', Step('a').out))")
    assert "alias/a/b was not linked" in lab.run()
    assert not (lab / "alias/a/b").exists()


def test_a_report_can_tell_a_failure_that_leaves_no_marker(lab):
    lab.configure(
        "job = Step('a', rqmt={'gpu': 1}); tk.register_report('r', lambda: job._sis_failed, required=job.out)"
    )
    lab.run(status=1)
    assert (lab / "output/r").read_text() == "True"


def test_tries(lab):
    lab.configure("want(*(Step(name, code='assert attempt() > 2', tries=n) for name, n in [('a', 2), ('b', 3)]))")
    assert "Jobs: 1 error, 1 finished." in lab.run(status=1)
    assert sorted(lab.ran()) == ["a", "a", "b", "b", "b"]
    assert "AssertionError" in (lab / "alias/b/log.run.1.error.02").read_text()


def test_a_crash_is_an_error_even_if_the_task_is_resumable(lab):
    lab.configure("want(Step('a', code='os.abort()', resume='run'))")
    for _ in range(2):
        assert "signal 6" in lab.run(status=1)
    assert lab.ran() == ["a"]


def test_a_killed_task_gets_more_memory_a_bounded_number_of_times(lab):
    lab.set("def check_engine_limits(rqmt, task): return rqmt")
    lab.set(TWO_CORES)
    lab.configure(f"want(Step('a', code={KILL!r}, resume='run'), Step('b', code='self.sh(\"exit 137\")'))")
    assert "Jobs: 1 interrupted_not_resumable, 1 retry_error." in lab.run(status=1)
    assert [submission["mem"] for submission in lab.submissions("a")] == [1, 2, 4, 8]
    assert lab.ran().count("b") == 1


def test_interruptions_after_progress_are_not_counted(lab):
    code = "n = attempt(); pathlib.Path('fraction').write_text(str(n / 4))\nif n < 4: raise SystemExit(75)"
    lab.set("MAX_SUBMIT_RETRIES = 0")
    lab.configure(f"want(Step('a', code={code!r}, resume='run'))")
    lab.run()
    assert lab.ran() == ["a"] * 4


def test_retry_keeps_the_files_of_resumable_tasks_only(lab):
    code = "note(attempt()); open(gs.BASE_DIR + '/fixed')"
    lab.configure(f"want(Step('keeps', code={code!r}, resume='run'), Step('fresh', code={code!r}))")
    lab.run(status=1)
    (lab / "fixed").touch()
    lab.sis("retry", "--job", "keeps", status=1)
    assert lab.ran()[4:] == ["keeps", "2"]
    lab.sis("retry")
    assert lab.ran()[6:] == ["fresh", "1"]
    assert len(list(lab.folder.glob("work/toy/*.cleared.0001"))) == 1


def test_retry_does_not_discard_the_finished_part_of_a_job(lab):
    lab.configure("""want(Step("a", code="args == (1,) or open(gs.BASE_DIR + '/fixed')", args=[1, 2]))""")
    lab.run(status=1)
    (lab / "fixed").touch()
    assert "sis retry --keep" in lab.sis("retry", status=1)
    lab.sis("retry", "--keep")
    assert sorted(lab.ran()) == ["a 1", "a 2", "a 2"]


def test_upstreams_flags_clear_failed_and_interrupted_jobs(lab):
    lab.configure(f"want(Step('a', code='1 / 0'), Step('b', code={KILL!r}))")
    lab.run(status=1)
    lab.run("-co", status=1)
    lab.run("-cio", status=1)
    assert lab.ran()[2:] == ["a", "b"]


def test_the_failure_hook_can_make_a_job_go_on(lab):
    lab.set("def on_job_failure(job): os.remove(job._sis_path('error.run.1'))")
    lab.configure("want(Step('a', code='assert attempt() > 1', resume='run'))")
    lab.run()
    assert lab.ran() == ["a", "a"]


def test_ctrl_c_stops_local_tasks_and_the_next_run_goes_on(lab):
    lab.set(TWO_CORES)
    code = "note(f'{self.name}{attempt()}'); await_file('go')"
    lab.configure(f"want(Step('a', code={code!r}, resume='run'), Step('b', code={code!r}))")
    manager = lab.start("manager", "-r", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    wait_until(lambda: len(lab.ran()) == 4)
    manager.send_signal(signal.SIGINT)
    finish(manager, status=130)
    (lab / "go").touch()
    lab.run()
    assert sorted(lab.ran()[4:]) == ["a", "a2", "b", "b1"]


@pytest.mark.parametrize("first_has_finished", [True, False])
def test_ctrl_c_spares_the_ids_that_have_finished_or_are_another_managers(lab, first_has_finished):
    lab.set("def engine():\n from sisyphus import localengine\n return localengine.LocalEngine(CORES)")
    lab.configure("""want(Step("a", code="await_file(f'go{args[0]}')", args=[1, 2]))""")
    lab.environment["SIS_CORES"] = "1"
    first = lab.start("manager", "-r")
    wait_until(lab.ran)
    first.kill()
    if first_has_finished:
        (lab / "go1").touch()
    else:
        lab.environment["SIS_CORES"] = "2"
    second = lab.start("manager", "-r", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    wait_until(lambda: len(lab.ran()) == 2)
    second.send_signal(signal.SIGINT)
    finish(second, status=130)
    for name in ("go1", "go2"):
        (lab / name).touch()
    assert not list(lab.folder.glob("work/toy/*.cleared.*"))
    assert "1 interrupted_not_resumable" in lab.run(status=1)
    lab.sis("retry", "--keep")
    assert lab.ran() == ["a 1", "a 2", "a 2"]


def test_a_new_manager_attaches_to_a_running_task_and_counts_its_cores(lab):
    lab.configure("""want(Step("a", code="await_file('go'); note('end')", rqmt={"cpu": 999}), Step("b"))""")
    first = lab.start("manager", "-r")
    wait_until(lab.ran)
    first.kill()
    assert "running   a" in lab.sis("status")
    second = lab.start("manager", "-r")
    time.sleep(1)
    (lab / "go").touch()
    finish(second)
    assert lab.ran() == ["a", "end", "b"]


def test_two_managers_of_which_one_keeps_dying_run_each_task_once(lab):
    lab.configure("want(*(Step(f'b{i}', Step(f'a{i}', args=[1, 2]).out) for i in range(5)))")
    steady, moments = lab.start("manager", "-r"), random.Random(1)
    for _ in range(5):
        dying = lab.start("manager", "-r")
        time.sleep(moments.uniform(0.1, 0.5))
        dying.kill()
    finish(steady)
    assert sorted(lab.ran()) == sorted(name for i in range(5) for name in (f"a{i} 1", f"a{i} 2", f"b{i}"))


def test_a_worker_started_twice_runs_once(lab):
    lab.configure("want(Step('a', code='time.sleep(0.3)'))")
    directory = lab.sis(
        "console", "-s", "-c", "job = find_job('a'); job._sis_setup_directory(); print(job._sis_path())"
    )
    for worker in [lab.start("worker", directory.strip(), "run", "1") for _ in range(2)]:
        finish(worker)
    assert "Jobs: 1 finished." in lab.run()
    assert lab.ran() == ["a"]
