"""How the time and memory of `highbeam train` grow with the corpus: `python benchmarks/training_scale.py speech|text`.

The network is tiny, so that reading and batching the data weigh as much as they ever can. The first run shows the cost
of starting and compiling.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from highbeam.data.hdf import write_hdf

LABELS = 30
KINDS = {  # the smaller corpus's size, its lengths, and the input
    "speech": (2_000, (100, 500), {"dim": 40}),
    "text": (100_000, (3, 16), {"dim": LABELS, "sparse": True}),
}
NETWORK = {
    "hidden": {"class": "linear", "activation": "relu", "n_out": 64, "from": "data"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", "target": "classes"},
}


def sequences(kind: str, count: int) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    rng = np.random.default_rng(0)
    labels = rng.integers(LABELS, size=500, dtype=np.int32)
    inputs = labels if kind == "text" else rng.standard_normal((500, 40), np.float32)
    for number, length in enumerate(rng.integers(*KINDS[kind][1], size=count)):
        yield f"sequence-{number}", {"data": inputs[:length], "classes": labels[:length]}


def measure(kind: str, count: int, folder: Path) -> str:
    write_hdf(folder / "train.hdf", sequences(kind, count), {"classes": LABELS})
    settings = {
        "extern_data": {"data": KINDS[kind][2], "classes": {"dim": LABELS, "sparse": True}},
        "network": NETWORK,
        "train": {"class": "HDFDataset", "files": ["train.hdf"]},
        "batch_size": 10_000,
        "max_seqs": 256,
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "model": "epoch",
    }
    (folder / "config.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    command = [sys.executable, "-m", "highbeam", "train", "config.py"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Training on {count} sequences failed.")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, peak memory {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    kind = sys.argv[1]
    for count in (100, KINDS[kind][0], 10 * KINDS[kind][0]):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{count:>9,} sequences: {measure(kind, count, Path(folder))}", flush=True)
