"""TensorFlow as a RETURNN config sees it: with version 1's names, and with stand-ins for what XLA cannot run."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


class TensorFlowView(ModuleType):
    """`tensorflow` or a module in it. Importing TensorFlow takes seconds, so that waits for the first use of a name.

    Where the two versions give a name different meanings, as they do `where`, `version` decides.
    """

    def __init__(self, version: Callable[[], int], name: str = "tensorflow", path: tuple[str, ...] = ()) -> None:
        super().__init__(name)
        self._version, self._path = version, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        import tensorflow as tf

        from highbeam.returnn.stand_ins import stand_in

        path, version = (*self._path, name), self._version()
        if path in (("compat", "v1"), ("compat", "v2")):
            return fixed_view(int(name[1]))
        for root in (tf.compat.v1, tf) if version == 1 else (tf, tf.compat.v1):
            found = functools.reduce(lambda module, part: getattr(module, part, None), path, root)
            if isinstance(found, ModuleType):
                return TensorFlowView(self._version, f"{self.__name__}.{name}", path)
            if found is not None or name == "newaxis":
                return stand_in(".".join(path), found, version)
        raise AttributeError(f"TensorFlow has no {'.'.join(('tf', *path))}, neither in version 1 nor in version 2.")


def fixed_view(version: int) -> TensorFlowView:
    return TensorFlowView(lambda: version, f"tensorflow.compat.v{version}")
