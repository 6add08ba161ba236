"""Running graphs on the local engine."""

import json
import os
import pty
import subprocess
import tarfile

import pytest

from tests.sis.lab import TWO_CORES, finish, wait_until


def test_runs_what_is_wanted_once_in_upstreams_layout(lab):
    lab.configure("""
        Step("unwanted")
        b = Step("b", Step("a").out)
        tk.register_output("x/results.md", b.out)
    """)
    assert "output/x/results.md\n\nab\n" in lab.run()
    assert "output/x/results.md\n\nab\n\nNothing to run" in lab.run()
    assert lab.ran() == ["a", "b"]
    a, b = ((lab / f"alias/{name}").readlink() for name in "ab")
    assert (lab / "output/x/results.md").readlink() == b / "output/out"
    assert (b / "input" / f"toy_{a.name}").readlink() == a
    assert {"finished", "finished.run.1", "log.run.1", "usage.run.1", "job.save"} <= set(os.listdir(b))
    assert f"INPUT: {a}/output/out\n" in (b / "info").read_text()
    assert (lab / "log/finished.log").read_text().count("Finished output: output/x/results.md") == 1


def test_an_old_result_does_not_pass_for_the_new_one(lab):
    config = """
        job = Step("a", code={!r})
        want(job)
        tk.register_report("report", lambda: open(job.out).read() + " is good", required=[job.out])
    """
    lab.configure(config.format(""))
    lab.run()
    assert (lab / "output/report").read_text() == "a is good"
    lab.configure(config.format("os.remove(self.out); await_file('go'); 1 / 0"))
    manager = lab.start("manager", "-r")
    wait_until(lambda: len(lab.ran()) == 2)
    assert not os.path.lexists(lab / "output/a")
    (lab / "go").touch()
    finish(manager, status=1)
    assert not os.path.lexists(lab / "output/a")
    assert (lab / "output/report").read_text().startswith("Not complete yet")


def test_array_tasks_share_their_arguments_in_runs(lab):
    lab.configure("want(TwoTasks())")
    lab.run()
    first, second, third, fourth, fifth = (lab / "output/TwoTasks/all").read_text().split()
    assert first == second == third != fourth == fifth


def test_update_callbacks_and_reports(lab):
    lab.configure("""
        total = CountUp(2).out
        tk.register_report("report", {"total": total, "half": total / 2}, template="{total} {half}")
        tk.register_callback(lambda value: want(Step(f"after{value}")), total)
    """)
    lab.run()
    assert (lab / "output/report").read_text() == "2 1.0"
    assert lab.ran() == ["after2"]


def test_a_look_before_the_run_neither_repeats_a_callback_nor_skips_a_hook(lab):
    lab.set("def on_job_finished(job): print('hook saw it')")
    lab.configure("tk.register_callback(lambda value: print('called back'), Value(1).out); want(Step('a'))")
    lab.run()
    (lab / "alias/a/finished").unlink()  # as if its task had ended with no manager watching
    output = lab.sis("manager")
    assert (output.count("called back"), output.count("hook saw it")) == (1, 1)
    assert (lab / "alias/a/finished").exists()


def test_a_process_left_in_the_background_does_not_keep_the_cores(lab):
    leave = "if not os.fork(): await_file('go'); os._exit(0)"
    lab.configure(f"want(Step('b', Step('a', code={leave!r}, rqmt={{'cpu': 999}}).out))")
    try:
        assert lab.start("manager", "-r").wait(timeout=60) == 0
    finally:
        (lab / "go").touch()


def test_async_config(lab):
    body = """
        async def branch(start):
            value = Value(start).out
            await tk.async_run(value)
            return value.get()
        want(Step(f"sum{sum(await tk.async_gather(branch(1), branch(2)))}"))
    """
    lab.configure(body, header="async def main():")
    lab.run()
    assert lab.ran() == ["sum3"]


def test_an_output_is_used_before_its_job_ends(lab):
    lab.configure("""want(Step("b", Early().out, code="open(gs.BASE_DIR + '/used', 'w')"))""")
    assert "Jobs: 2 finished." in lab.run()
    assert (lab / "output/b").read_text() == "early b"


def test_held_jobs_wait_but_their_inputs_run(lab):
    lab.configure("""b = Step("b", Step("a").out); b.hold(); want(b)""")
    assert "1 finished, 1 hold" in lab.run()
    assert lab.ran() == ["a"]


def test_a_hold_file_can_be_removed_while_the_manager_runs(lab):
    lab.configure("""want(Step("a", code="open(gs.BASE_DIR + '/go', 'w')"), Step("b", code="await_file('go')"))""")
    hold = lab / lab.sis("console", "-s", "-c", "print(find_job('a')._sis_path('hold'))").strip()
    hold.parent.mkdir(parents=True)
    hold.touch()
    lab.set(TWO_CORES)
    manager = lab.start("manager", "-r")
    wait_until(lab.ran)
    hold.unlink()
    finish(manager)
    assert lab.ran() == ["b", "a"]


def test_a_late_output_is_waited_for(lab):
    lab.configure("""want(Step("b", Step("a", code="os.rename(self.out, gs.BASE_DIR + '/hidden')").out))""")
    manager = lab.start("manager", "-r")
    assert any("has not appeared" in line for line in manager.stdout)
    (lab / "hidden").rename(lab / "alias/a/output/out")
    finish(manager)
    assert (lab / "output/b").read_text() == "ab"


def test_each_task_gets_its_own_gpus_and_threads_and_what_settings_keep(lab):
    lab.environment |= {"HF_HOME": "/models", "https_proxy": "p", "HIGHBEAM_DATA": "d", "UNRELATED": "x"}
    lab.set("""
        def check_engine_limits(rqmt, task): return rqmt
        def engine():
            from sisyphus.localengine import LocalEngine
            return LocalEngine(cpus=4, gpus=3, available_gpus="4,5,7")
    """)
    lab.configure("""
        big, small = Environment("big", {"cpu": 3, "gpu": 2}, 2), Environment("small", {"gpu": 1}, 2)
        small.set_env("OWN", "$1")
        want(big, small)
    """)
    lab.run()
    big, small = (json.loads((lab / f"output/{name}").read_text()) for name in ("big", "small"))
    assert (big["CUDA_VISIBLE_DEVICES"], small["CUDA_VISIBLE_DEVICES"]) == ("4,5", "7")
    assert (big["OMP_NUM_THREADS"], big["TF_NUM_INTRAOP_THREADS"], small["OMP_NUM_THREADS"]) == ("3", "3", "1")
    assert [small[name] for name in ("HF_HOME", "https_proxy", "HIGHBEAM_DATA", "OWN")] == ["/models", "p", "d", "$1"]
    assert "UNRELATED" not in small


@pytest.mark.parametrize("rqmt", [{"cpu": 99}, {"mem": "5G"}, {"gpu": 1}])
def test_tasks_that_do_not_fit_together_take_turns(lab, rqmt):
    lab.set("""
        def engine():
            from sisyphus.localengine import LocalEngine
            return LocalEngine(cpu=4, gpu=1, mem=8)
        def check_engine_limits(rqmt, task): return rqmt
    """)
    lab.configure(f"""want(*(Step(name, code="time.sleep(0.3); note('end')", rqmt={rqmt}) for name in "ab"))""")
    lab.run()
    assert lab.ran() == ["a", "end", "b", "end"]


def test_without_a_settings_file_finished_jobs_are_archived(lab):
    (lab / "settings.py").unlink()
    lab.configure("""want(Step("a", code="print('hello')"))""")
    lab.run()
    assert sorted(os.listdir(lab / "alias/a")) == ["finished.tar.gz", "info", "input", "output"]
    with tarfile.open(lab / "alias/a/finished.tar.gz") as archive:
        assert {"finished", "job.save"} <= set(archive.getnames())
    assert "hello" in lab.sis("log", "a")
    assert "Nothing to run" in lab.run()


def test_settings_hooks_and_prefixes(lab):
    lab.set("""
        from sisyphus import *
        def on_job_finished(job): print("hook saw", job.name)
        def file_caching(path): return gs.BASE_DIR + "/cache"
    """)
    (lab / "cache").write_text("cached ")
    lab.configure("""
        gs.ALIAS_AND_OUTPUT_SUBDIR = gs.FOLDER
        want(Step("a", tk.Path("settings.py", cached=True)))
    """)
    lab.environment["SIS_FOLDER"] = "sub"
    assert "hook saw a" in lab.run()
    assert (lab / "output/sub/a").read_text() == (lab / "alias/sub/a/output/out").read_text() == "cached a"


def test_a_wrapped_worker(lab):
    lab.set("def worker_wrapper(job, task_name, call): return [job.name, 'TMP=wrapped', *call]")
    lab.configure("""want(Step("env", code="note(os.environ['TMP'])"), Step("no-such-container"))""")
    assert "Cannot run no-such-container: No such file" in lab.run(status=1)
    assert lab.ran() == ["env", "wrapped"]


def test_each_worker_sees_the_recipes_and_settings_of_its_time(lab):
    edit = "for name in ('settings.py', 'recipe/toy.py'): print('EDITED = 1', file=open(f'{gs.BASE_DIR}/{name}', 'a'))"
    lab.configure(f"want(Step('b', Step('a', code={edit!r}).out, code='note(EDITED + gs.EDITED)'))")
    lab.run()
    assert lab.ran() == ["a", "b", "2"]


def test_nothing_starts_unasked(lab):
    lab.configure("""want(Step("b", Step("a").out))""")
    assert "Use `sis manager -r`" in lab.sis("manager", status=1)
    assert lab.sis("manager", "-r", "--dry-run") == "runnable  a\nwaiting   b\nJobs: 1 runnable, 1 waiting.\n"
    assert not (lab / "work").exists()


def test_on_a_terminal_it_asks_and_shows_progress(lab):
    lab.environment |= {"TERM": "xterm", "COLUMNS": "100"}
    lab.configure("""want(Step("a", code=r"print('10%\\r[b]55%', end='', flush=True); await_file('go')"))""")
    ours, theirs = pty.openpty()
    manager = lab.start("manager", stdin=theirs, stdout=theirs, stderr=subprocess.STDOUT)
    os.close(theirs)
    os.write(ours, b"y\n")
    screen = b""
    while b"[b]55%" not in screen:
        screen += os.read(ours, 4096)
    assert b"Start?" in screen
    assert b"10%" not in screen
    (lab / "go").touch()
    while b"1 finished." not in screen:
        screen += os.read(ours, 4096)
    finish(manager)


def test_a_deep_chain_loads(lab):
    lab.configure("""
        job = Value(0)
        for _ in range(4999):
            job = Value(job.out)
        want(job)
    """)
    assert lab.sis("status").endswith("Jobs: 1 runnable, 4999 waiting.\n")
