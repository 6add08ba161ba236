"""PyTorch modules and exported programs as model directories. Only this package needs PyTorch."""

import importlib.util

from highbeam.errors import HighbeamError

if importlib.util.find_spec("torch") is None:
    raise HighbeamError("Importing this model needs PyTorch: pip install 'highbeam[torch]'.")

from highbeam.importers.pytorch.importing import import_pytorch

__all__ = ["import_pytorch"]
