"""Hugging Face models as model directories, and configs that train them further."""

import os
import shutil
from collections.abc import Iterator
from typing import Any

from highbeam.config import ExperimentConfig
from highbeam.files import StrPath, read_lines, write_text
from highbeam_jobs.inputs import by_content
from highbeam_sis.api import Job, Task, tk


class ImportPretrainedJob(Job):
    """What `highbeam import` does with a Hugging Face model. A folder is hashed by content, and a name as it is.

    A name stands for the Hub's newest revision when the job runs, unless it ends with `@revision`.
    """

    def __init__(
        self,
        source: StrPath | tk.Path,
        *,
        language: str | None = None,
        task: str | None = None,
        chunk: float | None = None,
    ) -> None:
        self.source = _located(source)
        self.options = {"language": language, "task": task, "chunk": chunk}

        self.out_model = self.output_path("model", directory=True)
        self.out_vocabulary = self.output_path("model/target-vocabulary.json")
        self.out_front_end = self.output_path("model/front-end.json")

        self.rqmt = {"cpu": 1, "mem": 8, "time": 1}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        given = {name: value for name, value in parsed_args.items() if value is not None}
        return super().hash(given | {"source": _located(given["source"])})

    def tasks(self) -> Iterator[Task]:
        # A cluster's nodes often cannot reach the Hub.
        yield Task("run", resume="run", rqmt=self.rqmt, mini_task=isinstance(self.source, str))

    def run(self) -> None:
        from highbeam.importers.huggingface import import_huggingface

        shutil.rmtree(self.out_model.get_path(), ignore_errors=True)  # an interrupted run may have got this far
        import_huggingface(os.fspath(self.source), self.out_model.get_path(), **self.options)


class FineTuningConfigJob(Job):
    """A model directory's config, followed by `training`'s settings, with its weights as the start."""

    def __init__(self, model: tk.Path, training: ExperimentConfig) -> None:
        self.model = model
        self.training = training

        self.out_config = self.output_path("config.py")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from highbeam.importers.huggingface import check_can_be_trained
        from highbeam.model_directory import ModelDirectory

        directory = ModelDirectory(self.model.get_path())
        check_can_be_trained(directory)
        self.training.updated({"import_model_train_epoch1": self.model}).write("training.py")
        lines = [*read_lines(directory.config_file), "", *read_lines("training.py"), ""]
        write_text(self.out_config.get_path(), "\n".join(lines))


def _located(source: StrPath | tk.Path) -> str | tk.Path:
    return source if isinstance(source, str) and not os.path.isdir(os.path.expanduser(source)) else by_content(source)
