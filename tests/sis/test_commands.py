"""The commands for daily use."""

import hashlib
import importlib.metadata
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

from tests.sis.lab import finish, wait_until


def test_status_as_json(lab):
    lab.configure("""
        bad = Step("bad", Step("good").out, code="1 / 0")
        want(Step("after", bad.out), Step("needy", tk.Path("/no/such")))
    """)
    lab.run(status=1)
    status = json.loads(lab.sis("status", "--json"))
    assert status["counts"] == {"finished": 1, "error": 1, "waiting": 1, "input_missing": 1}
    assert [(job["aliases"], job["state"], job["note"]) for job in status["jobs"]] == [
        (["good"], "finished", ""),
        (["bad"], "error", "ZeroDivisionError: division by zero"),
        (["after"], "waiting", ""),
        (["needy"], "input_missing", "/no/such"),
    ]


def test_a_deleted_job_is_not_run_again_for_a_finished_one(lab):
    lab.configure("want(Step('b', Step('a').out))")
    lab.run()
    shutil.rmtree((lab / "alias/a").readlink())
    assert lab.sis("status") == "Jobs: 1 finished.\n"
    assert "Nothing to run" in lab.run()


def test_log_and_versions(lab):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "settings.py"], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=lab.folder, check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], cwd=lab.folder, text=True).strip()
    lab.set("# changed")
    lab.configure(r"""want(Step("train/small", code=r"print('one\n1%\r2%')"), Step("train/big"))""")
    assert "has not started" in lab.sis("log", "small", status=1)
    lab.run()
    assert lab.sis("log", "small").endswith("log.run.1 <==\none\n2%\n")
    assert "fits 2 jobs" in lab.sis("log", "train", status=1)
    assert "Did you mean 'train/big'?" in lab.sis("log", "train/bog", status=1)
    record = json.loads(lab.sis("log", "--versions", "alias/train/big/").partition("\n")[2])
    assert record["packages"]["pytest"] == importlib.metadata.version("pytest")
    assert record["git"][str(lab.folder)] == {"commit": commit, "modified": ["settings.py"]}
    assert record["job_source"]["sha256"] == hashlib.sha256((lab / "recipe/toy.py").read_bytes()).hexdigest()


def test_why_follows_a_change_to_its_source(lab):
    config = """
        source = Value(1, options={{"encoder": {{"size": {}, "depth": 2}}}})
        want(Step("score", source.out, rqmt={{"time": {}}}), Step("far", code="0"))
    """
    lab.configure(config.format(128, 1))
    assert "No other Step has finished" in lab.sis("why", "score")
    lab.run()
    twin = (lab / "alias/score").readlink().name
    lab.configure(config.format(256, 2))
    output = lab.sis("why", "score")
    assert f"score differs from work/toy/{twin} in:\n  sources[0]: output of toy/Value." in output
    assert output.endswith(" in:\n  options['encoder']['size']: 128 -> 256\n")
    assert "time" not in output, "requirements are not hashed"


def test_clean_lists_first_and_spares_what_is_used_linked_or_running(lab):
    lab.configure("want(Step('a', Step('base').out, code='1'), Step('other', Step('its input').out))")
    lab.run()
    old = (lab / "alias/a").readlink()
    lab.configure("""want(Step("busy", code="await_file('go')"))""")
    manager = lab.start("manager", "-r")
    wait_until(lambda: "busy" in lab.ran())
    lab.configure("want(Step('a', Step('base').out, code='2'))")
    lab.sis("console", "-s", "-c", "tk.run(find_job('a'))")
    lab.run()

    def remaining():
        return len(list(lab.folder.glob("work/toy/*")))

    assert f"{old.name}\n1 unused job directories" in lab.sis("clean")
    assert remaining() == 6
    lab.sis("clean", "--delete")
    assert (remaining(), old.exists()) == (5, False)
    lab.sis("clean", "--delete", "--linked")
    assert remaining() == 3
    (lab / "go").touch()
    finish(manager)
    assert "Nothing to run" in lab.run()


def test_clean_spares_a_task_that_is_queued_to_be_resumed(lab):
    lab.configure("want(Step('a', code='raise SystemExit(75)'))")
    lab.run(status=1)
    lab.configure("want(Value(1))")
    assert "1 unused" in lab.sis("clean", "--linked")
    later = (lab / "alias/a/usage.run.1").stat().st_mtime + 1
    os.utime(lab / "alias/a/submit_log.run", (later, later))  # as a further submission leaves it
    assert lab.sis("clean", "--linked").startswith("0 unused")


def test_clean_spares_the_jobs_behind_another_configs_report(lab):
    lab.configure("tk.register_report('first/results', Value(Value(1).out).out)")
    lab.run()
    lab.configure("want(Value(2))")
    assert lab.sis("clean").startswith("0 unused")
    (lab / "output/first/results").unlink()
    assert "2 unused" in lab.sis("clean")


def test_clean_keeps_what_update_added_and_refuses_a_graph_that_may_grow(lab):
    lab.configure("want(CountUp(1))")
    assert "may still add jobs" in lab.sis("clean", "--delete", status=1)
    lab.run()
    assert lab.sis("clean", "--linked").startswith("0 unused")


def test_graph(lab):
    lab.configure("""a = Step('<a> & "b"'); want(Step("d", a.out, Step("c", a.out).out))""")
    lab.sis("graph")
    picture = ElementTree.parse(lab / "graph.svg")
    assert [text.text for text in picture.findall(".//{*}text")][:3] == ['<a> & "b"', "Step, runnable", "c"]
    assert len(picture.findall(".//{*}path")) == 2
    lab.sis("graph", "-o", "graph.dot")
    assert (lab / "graph.dot").read_text().count('" -> "') == 3
