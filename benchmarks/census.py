"""How many published RETURNN configs build their templates, and what stops the others.

    HIGHBEAM_RETURNN_EXPERIMENTS=returnn-experiments HIGHBEAM_RETURNN_SOURCE=returnn python benchmarks/census.py

The variables name clones of rwth-i6/returnn-experiments and rwth-i6/returnn. The configs run as they are, but for
their site: commands give canned answers, their data files seem to exist, and nothing is written.
"""

import argparse
import collections
import contextlib
import gc
import io
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from highbeam.config import Config, load_config
from highbeam.errors import HighbeamError
from highbeam.importers.returnn import standalone

_WITH_EFFECT = re.compile(
    r"(subprocess|shutil|socket)\.|os\.(system|exec|fork|posix_spawn|spawn|kill|mkdir|remove|rename|rmdir|link|symlink|"
    r"chmod|chown|truncate)"
)
_WITHOUT_RESULT = ("os.makedirs", "os.mkdir", "os.symlink", "shutil.copyfile", "subprocess.run")
_guarding = False


def published(listing: Path | None) -> dict[str, Path]:
    experiments, source = (
        Path(os.environ[f"HIGHBEAM_RETURNN_{name}"]).absolute() for name in ("EXPERIMENTS", "SOURCE")
    )
    if listing:
        names = listing.read_text().splitlines()
        return {name: (source if name.startswith("demos/") else experiments) / name for name in names}
    return {
        str(file.relative_to(root)): file
        for root, pattern in ((experiments, "**/*"), (source, "demos/*"))
        for file in sorted(root.glob(pattern))
        if file.suffix in (".config", ".py") and re.search(rb"use_tensorflow *= *True", file.read_bytes())
    }


def refuse_effects(event: str, arguments: tuple[Any, ...]) -> None:
    """Stops whatever the stubs have missed."""
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if _guarding and (writes or (_WITH_EFFECT.match(event) and event != "socket.gethostname")):
        raise PermissionError(f"the census does not allow {event}")


@contextlib.contextmanager
def stubbed_site() -> Iterator[None]:
    global _guarding
    with contextlib.ExitStack() as stubs:
        for name in _WITHOUT_RESULT:
            stubs.enter_context(mock.patch(name, lambda *arguments, **keywords: None))
        # `cf FILE` answers with a copy's name, and `hostname` with any word.
        stubs.enter_context(mock.patch("subprocess.check_output", lambda command, **_: str(command[-1]).encode()))
        stubs.enter_context(mock.patch("os.path.exists", lambda path: True))
        stubs.enter_context(mock.patch("os.getlogin", lambda: "user"))
        stubs.enter_context(mock.patch("sys.path", list(sys.path)))
        stubs.enter_context(mock.patch.dict(os.environ))
        stubs.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stubs.enter_context(contextlib.redirect_stderr(io.StringIO()))
        stubs.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        _guarding = True
        try:
            yield
        finally:
            _guarding = False


def network_fingerprint(config: Config) -> str:
    """The network, its inputs and all code that it reaches."""
    try:
        return standalone(config, epoch=None).render()
    except HighbeamError:
        return str(config.path)


def obstacle(file: Path, task: str, built: set[str]) -> str | None:
    try:
        with stubbed_site():
            config = load_config(file, task)
            # Many configs differ only in their training options, and building takes a second.
            if (fingerprint := network_fingerprint(config)) not in built:
                config.templates()
                built.add(fingerprint)
    except HighbeamError as error:
        return str(error).removeprefix(str(file)).lstrip(":0123456789 ")
    return None


def kind_of(cause: str) -> str:
    """A message without what tells one layer or file from the next."""
    cause = re.sub(r"^Layer '[^']*' ?|\s(Did you mean|Valid:).*|\n.*", "", cause, flags=re.DOTALL)
    return re.sub(r"\[[^]]*\]|/[\w/.-]+|\d+", "_", cause)[:150]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--list", type=Path, help="one path a line. Default: every file that sets use_tensorflow")
    parser.add_argument("--task", default="train")
    parser.add_argument("--verbose", action="store_true", help="print each config's result")
    arguments = parser.parse_args()
    configs = published(arguments.list)

    import highbeam.network  # noqa: F401 (TensorFlow must load before the stubs are in place)

    gc.freeze()  # or each collection would go through all of TensorFlow
    sys.dont_write_bytecode = True
    sys.addaudithook(refuse_effects)
    warnings.simplefilter("ignore")
    stopped = collections.defaultdict(list)
    built: set[str] = set()
    started = time.process_time()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, file in configs.items():
            if cause := obstacle(file, arguments.task, built):
                stopped[kind_of(cause)].append(name)
            if arguments.verbose:
                print(f"{name}\t{cause!r}", flush=True)
    for kind, names in sorted(stopped.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4}  {kind}\n      such as {names[0]}")
    count, seconds = len(configs) - sum(map(len, stopped.values())), time.process_time() - started
    print(
        f"{count} of {len(configs)} configs ({len(built)} networks) build their templates, in {seconds:.0f} s of CPU."
    )


if __name__ == "__main__":
    main()
