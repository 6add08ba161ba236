"""Small jobs for the manager's tests, written as a user of upstream Sisyphus would."""

# ruff: noqa: F403, F405

import json
import os
import pathlib
import time

from sisyphus import *


def note(text):
    with open(os.path.join(gs.BASE_DIR, "ran"), "a") as file:
        file.write(f"{text}\n")


def await_file(name):
    """A test holds a task here until it makes the file."""
    deadline = time.monotonic() + 120
    while not os.path.exists(os.path.join(gs.BASE_DIR, name)):
        assert time.monotonic() < deadline, f"{name} never came"
        time.sleep(0.02)


def attempt():
    """1 on the first call in a job's directory, 2 on the second, and so on."""
    with open("attempts", "ab") as file:
        file.write(b".")
        return file.tell()


class Step(Job):
    """Notes that it ran, executes `code`, and writes its name after the text of its sources."""

    def __init__(self, name, *sources, code="", **task):
        self.name, self.sources, self.code, self.task = name, sources, code, task
        self.out = self.output_path("out")
        self.add_alias(name)

    def tasks(self):
        yield Task("run", **self.task)

    def run(self, *args):
        note(" ".join(map(str, [self.name, *args])))
        text = "".join(pathlib.Path(source.get_cached_path()).read_text() for source in self.sources)
        pathlib.Path(self.out).write_text(text + self.name)
        exec(self.code)

    def completed_fraction(self):
        file = pathlib.Path(self._sis_path("work/fraction", abspath=True))
        return float(file.read_text()) if file.exists() else None

    @classmethod
    def hash(cls, parsed_args):
        return super().hash({name: value for name, value in parsed_args.items() if name != "task"})


class Value(Job):
    def __init__(self, value, options=None):
        self.value = value
        self.out = self.output_var("value")

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        self.out.set(self.value.get() if hasattr(self.value, "is_set") else self.value)


class Environment(Job):
    """Writes down its environment, once `together` such jobs are running at the same time."""

    def __init__(self, name, rqmt, together=1):
        self.name, self.rqmt, self.together = name, rqmt, together
        self.out = self.output_path("environment.json")

    def tasks(self):
        yield Task("run", rqmt=self.rqmt)

    def run(self):
        note(self.name)
        while len(pathlib.Path(gs.BASE_DIR, "ran").read_text().split()) < self.together:
            time.sleep(0.02)
        pathlib.Path(self.out).write_text(json.dumps(dict(os.environ)))


class Early(Job):
    """Releases an output while it runs, and ends only when the file `used` appears."""

    def __init__(self):
        self.out = self.output_path("checkpoint")

    def path_available(self, path):
        return os.path.exists(path.get_path())

    def run(self):
        pathlib.Path("draft").write_text("early ")
        os.rename("draft", self.out)
        await_file("used")


class CountUp(Job):
    """Asks for one more job for as long as the last one's value is below `goal`."""

    def __init__(self, goal):
        self.goal = goal
        self.last = Value(0).out
        self.out = self.output_var("total")

    def update(self):
        if self.last.get() < self.goal:
            self.last = self.add_input(Value(self.last + 1).out)

    def run(self):
        self.out.set(self.last.get())


class TwoTasks(Job):
    def __init__(self):
        self.out = self.output_path("parts", directory=True)

    def tasks(self):
        yield Task("write", args=range(5), parallel=2)
        yield Task("join", mini_task=True)

    def write(self, index):
        self.sh('echo {pid} > "{out}/{index}"', index=index, pid=os.getpid())

    def join(self):
        self.sh('cd "{out}" && cat ? > all')


def want(*jobs):
    for job in jobs:
        tk.register_output(getattr(job, "name", type(job).__name__), job.out)
