"""Against a real Slurm. Set HIGHBEAM_TEST_SLURM=1 to let these tests submit jobs."""

import json
import os
import random
import shutil
import subprocess
import time

import pytest

from tests.sis.lab import finish, wait_until

pytestmark = pytest.mark.slow


def shim(lab, command, script):
    """Put a shell script in front of a Slurm command. It runs in the lab's folder, and $real is the command."""
    file = lab / "bin" / command
    file.parent.mkdir(exist_ok=True)
    file.write_text(f'#!/bin/bash\nreal={shutil.which(command) or ""}\n{script}\nexec $real "$@"\n')
    file.chmod(0o755)
    lab.environment["PATH"] = f"{file.parent}:{os.environ['PATH']}"


def slurm_id(lab, alias):
    return lab.submissions(alias)[-1]["engine_info"][0][1]


def test_arrays_and_requirements_reach_slurm_and_mini_tasks_stay_local(slurm_lab):
    lab = slurm_lab
    lab.set("SBATCH_ARGS += ['--comment=two words']")
    lab.configure("""want(TwoTasks(), Environment("big", {"cpu": 2, "gpu": 1, "mem": "1500M", "time": "0:03:30"}))""")
    lab.run()
    assert len((lab / "output/TwoTasks/all").read_text().split()) == 5
    (directory,) = lab.folder.glob("work/toy/TwoTasks.*")
    assert (directory / "submit_log.write").read_text().startswith("([1, 2], ")
    assert "'engine_name': 'local'" in (directory / "submit_log.join").read_text()
    environment = json.loads((lab / "output/big").read_text())
    assert (environment["OMP_NUM_THREADS"], environment["CUDA_VISIBLE_DEVICES"].count(",")) == ("2", 0)
    record = subprocess.check_output(["scontrol", "show", "job", environment["SLURM_JOB_ID"]], text=True)
    for expected in ("CPUs/Task=2", "MinMemoryNode=2G", "TimeLimit=00:04:00", "gpu:1", "Comment=two words"):
        assert expected in record


def test_a_multi_node_task_finishes_only_if_every_rank_does(slurm_lab):
    lab = slurm_lab
    lab.configure("""
        rqmt = {"multi_node_slots": 2, "sbatch_args": "--nodes=1"}  # so that one node will do for the test
        late_failure = "if os.environ['SLURM_PROCID'] == '1': time.sleep(1); 1 / 0"
        want(Step("good", code="note('rank ' + os.environ['SLURM_PROCID'])", rqmt=rqmt))
        want(Step("bad", code=late_failure, rqmt=rqmt))
    """)
    output = lab.run(status=1)
    assert "Jobs: 1 error, 1 finished." in output
    assert "ZeroDivisionError" in output
    assert {"rank 0", "rank 1"} <= set(lab.ran())


def test_scancel_and_a_memory_kill(slurm_lab):
    lab = slurm_lab
    lab.configure("""
        first_time = "attempt() > 1 or time.sleep(100)"
        want(Step("resumable", code=first_time, resume="run"), Step("fragile", code=first_time))
        want(Step("greedy", code="x = b'x' * 1200 * 2**20; time.sleep(4)", resume="run", rqmt={"mem": 1}))
    """)
    manager = lab.start("manager", "-r")
    wait_until(lambda: all((lab / f"alias/{name}/work/attempts").exists() for name in ("resumable", "fragile")))
    subprocess.run(["scancel", slurm_id(lab, "resumable"), slurm_id(lab, "fragile")], check=True)
    output = finish(manager, status=1)
    assert "fragile: it was cancelled, and the task is not resumable" in output
    assert "greedy: it ran out of memory" in output
    assert "Jobs: 2 finished, 1 interrupted_not_resumable." in output
    assert [submission["mem"] for submission in lab.submissions("greedy")] == [1, 2]
    assert [(each["mem"], each["time"]) for each in lab.submissions("resumable")] == [(2, 1), (2, 1)]


def test_time_limits(slurm_lab):
    """One task saves when it is warned. The other ignores that, and is ended by Slurm."""
    lab = slurm_lab
    lab.configure("""
        saves = "import signal; signal.signal(signal.SIGUSR1, lambda *_: os.sys.exit(75)); "
        for name, code in [("saves", saves), ("ignores", "")]:
            want(Step(name, code=code + "attempt() > 1 or time.sleep(200)", resume="run", rqmt={"time": 1 / 60}))
    """)
    output = lab.run()
    assert "saves: it stopped, to be resumed" in output
    assert "ignores: it reached its time limit" in output
    for name in ("saves", "ignores"):
        assert [submission["time"] * 60 for submission in lab.submissions(name)] == [1, 2]


def test_a_raised_time_stays_within_the_partition(slurm_lab):
    lab = slurm_lab
    limits = subprocess.check_output(["sinfo", "--noheader", "--format=%R %l"], text=True).splitlines()
    if "short 5:00" not in limits:
        pytest.skip("needs a partition named short with a limit of 5 minutes")
    lab.configure("""
        rqmt = {"time": 4 / 60, "sbatch_args": ["-p", "short"]}
        want(Step("a", code="if attempt() == 1: raise SystemExit(75)", resume="run", rqmt=rqmt))
    """)
    lab.run()
    assert [submission["time"] * 60 for submission in lab.submissions("a")] == [4, 5]


def test_a_refusal_and_a_worker_that_cannot_start_are_explained(slurm_lab):
    lab = slurm_lab
    lab.set("def worker_wrapper(job, task_name, call): return ['no-such-container', *call]")
    lab.configure("""want(Step("refused", rqmt={"partition": "nowhere"}), Step("wrapped"))""")
    output = lab.run(status=1)
    assert "--partition=nowhere): sbatch: error: invalid partition" in output
    assert "no-such-container: not found" in output


def test_a_failing_slow_or_garbled_query_is_not_taken_for_an_empty_queue(slurm_lab):
    lab = slurm_lab
    lab.set("WAIT_PERIOD_SLURM_COMMAND = 3; WAIT_PERIOD_JOB_FS_SYNC = 0")
    trouble = "2) exit 1;; 3) exec sleep 9;; 4) echo nonsense; exit;; 6) touch go;;"
    shim(lab, "squeue", f"echo >> queries; case $(wc -l < queries) in {trouble} esac")
    # They wait in the queue meanwhile, where only Slurm knows of them.
    lab.configure("""want(*(Step(n, code="await_file('go')", rqmt={"sbatch_args": "--begin=now+8"}) for n in "abc"))""")
    output = lab.run()
    for warning in ("squeue failed", "squeue gave no answer", "unexpected line"):
        assert warning in output
    assert [len(lab.submissions(name)) for name in "abc"] == [1, 1, 1]


def test_commands_survive_the_shell_of_a_gateway(slurm_lab):
    lab = slurm_lab
    shim(lab, "ssh", 'echo "${@: -2:1}" >> hosts; cd /; exec sh -c "${@: -1}"')  # stands in for the remote shell
    lab.set("""
        def engine():
            from sisyphus import simple_linux_utility_for_resource_management_engine as slurm
            return slurm.SimpleLinuxUtilityForResourceManagementEngine({}, gateway="login")
    """)
    lab.configure("want(Step('a'))")
    lab.run()
    assert lab.ran() == ["a"]
    assert set((lab / "hosts").read_text().split()) == {"login"}


def test_one_query_serves_all_jobs(slurm_lab):
    lab = slurm_lab
    lab.set("WAIT_PERIOD_BETWEEN_CHECKS = 1000")
    shim(lab, "squeue", "echo >> queries")
    lab.configure("want(*(Step(str(i)) for i in range(12)))")
    lab.run()
    assert (lab / "queries").read_text() == "\n"


def test_a_full_quota_means_waiting(slurm_lab):
    lab = slurm_lab
    # Real quotas need the accounting database. This one refuses the first four calls, and any array of over two.
    refusal = "echo 'sbatch: error: AssocMaxSubmitJobLimit' >&2; exit 1"
    shim(lab, "sbatch", f'echo >> calls; [[ $(wc -l < calls) -le 4 || "$3" == --array=*,*,* ]] && {{ {refusal}; }}')
    lab.configure("want(Step('a', args=range(5)))")
    assert "submit quota is full" in lab.run()
    assert sorted(lab.ran()) == [f"a {index}" for index in range(5)]


def test_a_marker_that_shows_late_is_waited_for(slurm_lab):
    lab = slurm_lab
    hide = '"$@"; mv "${@: -2:1}/finished.run.1" hidden'
    lab.set(f"def worker_wrapper(job, task_name, call): return ['bash', '-c', {hide!r}, '-', *call]")
    lab.configure("want(Step('a', rqmt={'sbatch_args': '--begin=now+2'}))")
    # The manager is away while the marker is briefly there.
    first = lab.start("manager", "-r")
    wait_until((lab / "alias/a/submit_log.run").exists)
    first.kill()
    wait_until((lab / "hidden").exists)
    manager = lab.start("manager", "-r")
    time.sleep(4)
    (lab / "hidden").rename(lab / "alias/a/finished.run.1")
    finish(manager)
    assert lab.ran() == ["a"]


def test_each_task_runs_once_although_the_manager_is_killed_twenty_times(slurm_lab):
    lab = slurm_lab
    # A slow sbatch makes it likely that a manager dies in the middle of one.
    shim(lab, "sbatch", 'echo "$2" >> submitted; sleep 0.1')
    lab.configure("""
        layer = []
        for depth in range(10):
            sources = [job.out for job in layer]
            layer = [Step(f"{depth}.{i}", *sources[i : i + 2], code="time.sleep(0.3)") for i in range(5)]
        want(*layer)
    """)
    moments = random.Random(6)
    for _ in range(20):
        manager = lab.start("manager", "-r")
        time.sleep(moments.uniform(0.2, 1.0))
        assert manager.poll() is None, manager.stdout.read()
        manager.kill()
    lab.run()
    assert sorted(lab.ran()) == [f"{depth}.{i}" for depth in range(10) for i in range(5)]
    assert len((lab / "submitted").read_text().splitlines()) == 50
