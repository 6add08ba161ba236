"""The layer library. Importing it registers every layer and loss in this package."""

import importlib
import pkgutil

from highbeam.layers.base import Layer, register_layer
from highbeam.layers.options import Reference
from highbeam.layers.scope import Scope

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["Layer", "Reference", "Scope", "register_layer"]
