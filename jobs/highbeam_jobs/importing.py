"""Other toolkits' models as model directories."""

import glob
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from highbeam.files import StrPath
from highbeam_jobs.inputs import by_content
from highbeam_sis.api import Job, Task, tk

File = StrPath | tk.Path


class ImportPyTorchJob(Job):
    """Import and verify a `.pt2` file, or the module that `function` in a Python file returns with its example.

    The files are hashed by content. Code that the Python file imports, and weights that it loads by itself, are not:
    give the weights as `checkpoint`, and the code's files or folders as `code`.
    """

    def __init__(
        self,
        source: File,
        function: str | None = None,
        *,
        checkpoint: File | None = None,
        code: tuple[File, ...] = (),
        vocabulary: File | None = None,
        front_end: File | None = None,
        blank_label: int | None = None,
        axes: Mapping[str, str] | None = None,
        lengths: Mapping[str, str] | None = None,
    ) -> None:
        self.source = by_content(source)
        self.function = function
        self.code = [_code_by_content(path) for path in code]
        given = {"checkpoint": checkpoint, "vocabulary": vocabulary, "front_end": front_end}
        self.files = {name: by_content(path) for name, path in given.items() if path is not None}
        self.options: dict[str, Any] = {"blank_label": blank_label, "axes": axes, "lengths": lengths}

        self.out_model = self.output_path("model", directory=True)

        self.rqmt = {"cpu": 2, "mem": 16, "time": 1}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        given = {name: value for name, value in parsed_args.items() if value not in (None, (), [], {})}
        for name in given.keys() & {"source", "checkpoint", "vocabulary", "front_end"}:
            given[name] = by_content(given[name])
        return super().hash(given | {"code": [_code_by_content(path) for path in parsed_args["code"]]})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from highbeam.importers.pytorch import import_pytorch

        shutil.rmtree(self.out_model.get_path(), ignore_errors=True)  # an interrupted run may have got this far
        source = ":".join(filter(None, [self.source.get_path(), self.function]))
        files: dict[str, Any] = {name: path.get_path() for name, path in self.files.items()}
        import_pytorch(source, self.out_model.get_path(), **self.options, **files)


def _code_by_content(path: File) -> tk.Path:
    """Of a folder only the Python files count, since running them leaves caches there."""
    if isinstance(path, tk.Path) or not os.path.isdir(path):
        return by_content(path)
    return by_content(path, glob.glob(os.path.join(glob.escape(os.fspath(path)), "**", "*.py"), recursive=True))
