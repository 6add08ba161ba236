"""Reading RETURNN's TensorFlow checkpoints, and finding each of our parameters in them."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from highbeam.errors import HighbeamError
from highbeam.files import StrPath

_FILE_OF_A_CHECKPOINT = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_LSTM_CELL = re.compile(r"(?:rnn/)?(?:basic_lstm_cell|lstm_cell|lstm_fused_cell)/(kernel|weights|bias|biases)$")
_BATCH_NORM = re.compile(r"batch_norm/(?:[^/]*_)?(mean|variance|gamma|beta)$")


def checkpoint_prefix(path: StrPath) -> Path:
    """A checkpoint's name, such as `model.080`, given that or any of its files."""
    return Path(_FILE_OF_A_CHECKPOINT.sub("", str(path)))


def is_checkpoint(path: StrPath) -> bool:
    return Path(f"{checkpoint_prefix(path)}.index").is_file()


def checkpoint_epoch(path: StrPath) -> int | None:
    number = checkpoint_prefix(path).suffix[1:]
    return int(number) if number.isdecimal() else None


def read_checkpoint(path: StrPath) -> dict[str, np.ndarray]:
    """All variables by name, but for the step counter."""
    import tensorflow as tf

    if not is_checkpoint(path):
        raise HighbeamError(f"{path}: not a TensorFlow checkpoint, as {checkpoint_prefix(path)}.index is missing.")
    try:
        reader = tf.train.load_checkpoint(str(checkpoint_prefix(path)))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map() if name != "global_step"}
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
        raise HighbeamError(f"{path}: the checkpoint is damaged or incomplete ({str(error).strip()}).") from None


def as_parameters(stored: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """`stored`, with each variable that another RETURNN version or LSTM kernel named otherwise under its path here."""
    variables = dict(stored)
    unclaimed = {_plain_name(name): name for name in stored if name not in shapes}
    for path in shapes.keys() - stored.keys():
        plain = _plain_name(path)
        if plain in unclaimed:
            variables[path] = variables.pop(unclaimed[plain])
            if _BATCH_NORM.search(path) and variables[path].size == np.prod(shapes[path]):
                variables[path] = variables[path].reshape(shapes[path])
    for path in shapes.keys() - variables.keys():
        if path.endswith("/W_re"):
            scope = path.removesuffix("W_re")
            if parts := _take(variables, unclaimed, scope, "cell/kernel", "cell/bias"):
                kernel, bias = map(_swap_gates, parts)
                units = len(bias) // 4
                variables.update({f"{scope}W": kernel[:-units], path: kernel[-units:], f"{scope}b": bias})
        elif (cell := _LSTM_CELL.search(path)) and cell[1] == "kernel":
            scope = path[: cell.start()]
            if parts := _take(variables, unclaimed, scope, "W", "W_re", "b"):
                *matrices, bias = map(_swap_gates, parts)
                variables.update({path: np.concatenate(matrices), f"{path.removesuffix('kernel')}bias": bias})
    return variables


def scope_name(path: str) -> str:
    """How RETURNN spells a layer's path in the names of its variables."""
    escaped = re.sub(r"""[:(){}&+*'" ,-]""", "__", path.encode("ascii", "ignore").decode())
    return re.sub(r"(?<![^/])_", f".{ord('_')}.", escaped)


def _plain_name(name: str) -> str:
    name = _LSTM_CELL.sub(lambda cell: "cell/bias" if cell[1].startswith("bias") else "cell/kernel", name)
    return scope_name(_BATCH_NORM.sub(r"batch_norm/\1", name))


def _take(variables: dict[str, np.ndarray], unclaimed: Mapping[str, str], scope: str, *parts: str) -> list[np.ndarray]:
    """Remove and return these variables of one layer, if all of them are there."""
    names = [unclaimed.get(scope_name(scope + part), "") for part in parts]
    return [variables.pop(name) for name in names] if all(name in variables for name in names) else []


def _swap_gates(values: np.ndarray) -> np.ndarray:
    """TensorFlow's cells have the input gate before the candidate, and the native LSTM has it after."""
    first, second, *rest = np.split(values, 4, axis=-1)
    return np.concatenate([second, first, *rest], axis=-1)
