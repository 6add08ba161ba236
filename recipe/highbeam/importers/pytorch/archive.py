"""Reading PyTorch's files without running the pickles that they may hold."""

import ast
import io
import json
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from highbeam.errors import HighbeamError
from highbeam.files import StrPath

_FORMULA_PARTS = (ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant, ast.UnaryOp, ast.USub)


def read_state_dict(path: StrPath) -> dict[str, torch.Tensor]:
    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise HighbeamError(f"{path}: {_PICKLED} Save `module.state_dict()` alone.") from None
    except Exception as error:
        raise HighbeamError(f"{path}: not a readable file of weights ({first_line(error)}).") from None
    if not isinstance(saved, dict):
        raise HighbeamError(f"{path}: expected a state dict, but found a {type(saved).__name__}.")
    # Training checkpoints keep it beside the optimiser's state.
    return next((saved[key] for key in ("state_dict", "model") if isinstance(saved.get(key), dict)), saved)


_PICKLED = "it holds pickled Python objects, which could run any code when loaded, so it was not loaded."


def read_program(path: StrPath) -> ExportedProgram:
    try:
        with zipfile.ZipFile(path) as archive:
            _require_plain(archive)
        (program,) = load_pt2(str(path)).exported_programs.values()
    except pickle.UnpicklingError:
        raise HighbeamError(f"{path}: {_PICKLED} Export it with plain tensors as weights and inputs.") from None
    except OSError as error:
        raise HighbeamError(f"{path}: {error.strerror}.") from None
    except Exception as error:
        raise HighbeamError(f"{path}: not a readable file of `torch.export.save` ({first_line(error)}).") from None
    return program


def _require_plain(archive: zipfile.ZipFile) -> None:
    """PyTorch would unpickle, evaluate or link whatever else an archive holds."""
    names = archive.namelist()
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("it names a file twice")
    for name in names:
        folder, file = (*PurePosixPath(name.lower()).parts, "", "")[1:3]
        if (folder, file) == ("data", "aotinductor"):
            raise ValueError("it holds compiled code")
        if folder == "data" and name.lower().endswith(".pt"):
            if content := archive.read(name):
                torch.load(io.BytesIO(content), weights_only=True)
        elif folder == "data" and name.lower().endswith("_config.json"):
            for payload in json.loads(archive.read(name))["config"].values():
                if payload["use_pickle"] or not payload["path_name"].startswith(("weight_", "tensor_")):
                    raise pickle.UnpicklingError
        elif folder == "models":
            for formula in set(_formulas(json.loads(archive.read(name)))):
                _require_formula(formula)


def _formulas(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and "expr_str" in part:
        yield part["expr_str"]
    for item in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _formulas(item)


def _require_formula(text: str) -> None:
    """Sizes are stored as SymPy's constructors, such as `Add(Symbol('s0'), Integer(1))`, which PyTorch evaluates."""
    for node in ast.walk(ast.parse(text, mode="eval")):
        is_constructor = not isinstance(node, ast.Call) or getattr(node.func, "id", "")[:1].isupper()
        is_word = not isinstance(value := getattr(node, "value", None), str) or not set(value) & set("([ ")
        if not (isinstance(node, _FORMULA_PARTS) and is_constructor and is_word):
            raise ValueError(f"{text[:60]!r} is not a size")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
