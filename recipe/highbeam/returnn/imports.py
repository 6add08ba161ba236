"""What a config gets when it imports RETURNN or TensorFlow.

Each config has an `__import__` of its own, which its functions inherit. So nothing is added to `sys.modules`, and
an installed RETURNN is neither needed nor touched.
"""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from highbeam.errors import HighbeamError

# RETURNN's modules before it became a package, as far as configs have a use for them.
_FLAT_MODULES = """Config Dataset GeneratingDataset HDFDataset HyperParamTuning LmDataset Log MetaDataset Pretrain
    TFCompat TFEngine TFHorovod TFNativeOp TFNetwork TFNetworkLayer TFNetworkRecLayer TFSprint TFUpdater TFUtil
    Util""".split()  # noqa: SIM905

Names = Mapping[str, Callable[[], Any]]


def is_returnn_module(name: str) -> bool:
    package = name.partition(".")[0]
    return package == "returnn" or package in _FLAT_MODULES


def lazily(module: str, *names: str) -> Names:
    """Names from one of the adapter's modules, which is imported only once a config asks for one of them."""

    def getter(name: str) -> Callable[[], Any]:
        return lambda: getattr(importlib.import_module(f"{__package__}.{module}"), name)

    return {name: getter(name) for name in names}


def importer(names: Names, tensorflow: Any) -> Callable[..., Any]:
    """An `__import__` that serves RETURNN's modules from `names`, and `tensorflow` in place of that package."""

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        package, *below = name.split(".")
        if level == 0 and is_returnn_module(name):
            module: Any = ReturnnName(package, names)
        elif level == 0 and package == "tensorflow" and below[:1] != ["python"]:
            module = tensorflow
        else:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        for part in below if fromlist else ():
            module = getattr(module, part)
        return module

    return import_


class ReturnnName(ModuleType):
    """Any module of RETURNN's, or a name in one that has no counterpart here.

    RETURNN offers most names in several modules, so each of these offers them all. An unsupported name can be
    imported, since configs import much that they never use, and is refused on its first use.
    """

    def __init__(self, path: str, names: Names) -> None:
        super().__init__(path)
        self._names, self.__all__ = names, list(names)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._names[name]() if name in self._names else ReturnnName(f"{self.__name__}.{name}", self._names)

    def __repr__(self) -> str:
        return f"RETURNN's {self.__name__}"

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise HighbeamError(f"{self} is not supported.")

    __call__ = __mro_entries__ = __bool__ = __iter__ = __getitem__ = _refuse
