"""Config files as job inputs."""

from collections.abc import Iterator

from highbeam.config import ExperimentConfig
from highbeam.files import StrPath
from highbeam_jobs.inputs import by_content
from highbeam_sis.api import Job, Task, tk


class WriteConfigJob(Job):
    """Write a config as a Python file that `highbeam train` runs by itself.

    Changing an unhashed setting writes a new file, but the jobs that read it keep their hashes and their results.
    """

    def __init__(self, config: ExperimentConfig) -> None:
        self.config = config

        self.out_config = self.output_path("config.py")
        self.out_config.hash_overwrite = f"config.{Job.hash({'config': config})}.py"

    @classmethod
    def hash(cls, parsed_args: dict[str, ExperimentConfig]) -> str:
        config = parsed_args["config"]
        return super().hash({"config": config, "unhashed": ExperimentConfig(config.unhashed)})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        self.config.write(self.out_config.get_path())


def as_config_file(config: ExperimentConfig | tk.Path | StrPath) -> tk.Path:
    """The file of a generated config, a job's output, or a user's own config, which is hashed by its content."""
    return WriteConfigJob(config).out_config if isinstance(config, ExperimentConfig) else by_content(config)
