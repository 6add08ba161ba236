"""A small labelling task, and configs that train on it."""

import numpy as np

from highbeam.config import load_config
from highbeam.data.hdf import write_hdf

FEATURES, LABELS = 4, 3
OUTPUT = {"class": "softmax", "from": "data", "loss": "ce", "target": "classes"}


def sequences(count=24, seed=0):
    """Each frame's label is the largest of its first features."""
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(rng.integers(2, 9), FEATURES)).astype("float32") for _ in range(count)]
    return [(f"s{n}", {"data": x, "classes": x[:, :LABELS].argmax(1).astype("int32")}) for n, x in enumerate(inputs)]


def dataset(path, items):
    write_hdf(path, items, {"classes": LABELS})
    return {"class": "HDFDataset", "files": [str(path)]}


def write_config(folder, code="", **settings):
    folder.mkdir(exist_ok=True)
    defaults = {
        "network": {"output": OUTPUT},
        "extern_data": {"data": {"dim": FEATURES}, "classes": {"dim": LABELS, "sparse": True}},
        "train": dataset(folder / "train.hdf", sequences()),
        "model": str(folder / "models" / "epoch"),
        "max_seqs": 6,
        "learning_rate": 0.05,
        "optimizer": {"class": "adam"},
        "debug_print_layer_output_template": False,
    }
    path = folder / "config.py"
    path.write_text("".join(f"{name} = {value!r}\n" for name, value in (defaults | settings).items()) + code)
    return path


def config(folder, code="", **settings):
    return load_config(write_config(folder, code, **settings))


def everything_with_state(folder):
    """Settings under which a resumed run differs unless all of its state is restored."""
    return {
        "network": {
            "normed": {"class": "batch_norm", "from": "data"},
            "output": OUTPUT | {"from": "normed", "dropout": 0.3},
        },
        "train": dataset(folder / "all.hdf", sequences(48)) | {"partition_epoch": 2},
        "dev": dataset(folder / "dev.hdf", sequences(7, seed=1)),
        "accum_grad_multiple_step": 3,
        "gradient_noise": 0.1,
        "learning_rate_schedule": {"class": "cosine", "warmup_fraction": 0.2},
        "learning_rate_control": "newbob",
        "newbob_relative_error_threshold": -10.0,
        "newbob_learning_rate_decay": 0.95,
    }
