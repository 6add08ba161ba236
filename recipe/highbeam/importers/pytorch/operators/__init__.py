"""PyTorch's operators as layers. Importing this package registers them all."""

import importlib
import pkgutil

from highbeam.importers.pytorch.operators.registry import CONVERTERS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CONVERTERS"]
