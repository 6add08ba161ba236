"""What recipes and configs know as `tk`."""

import contextlib
import importlib
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from highbeam_sis.core import global_settings as gs
from highbeam_sis.core import targets
from highbeam_sis.core.delayed_ops import Delayed
from highbeam_sis.core.graph import SisGraph
from highbeam_sis.core.job import Job
from highbeam_sis.core.job_path import AbstractPath, Path, Variable
from highbeam_sis.core.tools import extract_paths, sh

__all__ = ["AbstractPath", "Delayed", "Job", "Path", "Variable", "extract_paths", "gs", "sh"]

sis_graph = SisGraph()


def register_output(name: str, value: AbstractPath) -> None:
    """Have `value` computed, and link it as output/NAME."""
    targets.registered.append(targets.Output(name, value))


def register_report(
    name: str, values: Any, template: str | None = None, required: Any = None, update_frequency: float = 300
) -> None:
    """Write output/NAME: the template filled from `values`, the result of calling `values`, or `values` themselves."""
    targets.registered.append(targets.Report(name, values, template, required, update_frequency))


def register_callback(f: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Call `f` in the manager once the paths among its arguments are there. It may add jobs."""
    targets.registered.append(targets.Target((args, kwargs), lambda: f(*args, **kwargs)))


async def async_run(obj: Any) -> None:
    """In an async config: go on once the paths in `obj` are there."""
    import asyncio

    done = asyncio.Event()
    targets.registered.append(targets.Target(obj, done.set))
    await done.wait()


async def async_gather(*awaitables: Awaitable[Any]) -> list[Any]:
    import asyncio

    return await asyncio.gather(*awaitables)


def run(obj: Any) -> None:
    """Run the jobs that `obj` needs, one by one in this process, and let their exceptions through."""
    from highbeam_sis.in_process import run_in_process  # which imports this package

    run_in_process(obj)


def setup_path(package: str) -> Callable[..., Path]:
    """A maker of Paths for files in a package, whose hashes do not depend on where the package lies."""
    folder = next(iter(importlib.import_module(package).__path__))

    def package_path(path: str, creator: Job | None = None, cached: bool = False, **options: Any) -> Path:
        options.setdefault("hash_overwrite", os.path.join(*package.split("."), path))
        return Path(os.path.join(folder, path), creator, cached, **options)

    return package_path


def is_path(path: object) -> bool:
    return isinstance(path, Path)


def input_path(path: Path | str) -> Path:
    return Path(path) if isinstance(path, str) else path


def uncached_path(path: object) -> str:
    return path.get_path() if isinstance(path, Path) else str(path)


def running_in_worker() -> bool:
    return AbstractPath.cacheing_enabled


def block(name: str) -> contextlib.AbstractContextManager[None]:
    """Groups jobs in upstream's web view, and does nothing here."""
    return contextlib.nullcontext()


@contextlib.contextmanager
def mktemp() -> Iterator[str]:
    """A free name for a temporary file or directory, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix=gs.TMP_PREFIX) as folder:
        yield os.path.join(folder, "temporary")
