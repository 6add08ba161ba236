"""Kills a training again and again: `python -m tests.training.killer CONFIG KILLS`. Prints how many hit a save.

Each run is forked from this process, which has imported TensorFlow but never used it. That saves seconds a run.
"""

import multiprocessing
import random
import sys
import time
from pathlib import Path

from highbeam.config import load_config
from highbeam.training.checkpoints import CheckpointStore
from highbeam.training.trainer import train


def run_and_kill(config, rng, aim_at_save):
    store = CheckpointStore(config["model"])
    before = store.stored()[-1:]
    process = multiprocessing.get_context("fork").Process(target=train, args=[config])
    process.start()
    if aim_at_save or rng.random() < 0.8:  # otherwise while it starts up or restores
        while process.is_alive() and store.stored()[-1:] == before:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.03))
    else:
        time.sleep(rng.uniform(0, 0.3))
    while aim_at_save and process.is_alive() and not drafts(store):
        time.sleep(0.0002)
    process.kill()
    process.join()
    if process.exitcode != -9:
        sys.exit(f"A run ended by itself, with exit code {process.exitcode}.")
    return set(drafts(store))


def drafts(store):
    return [path for path in store.prefix.parent.glob(".draft-*") if "removed" not in path.name]


if __name__ == "__main__":
    config, rng = load_config(Path(sys.argv[1])), random.Random(0)
    half_written = set()
    for kill in range(int(sys.argv[2])):
        half_written |= run_and_kill(config, rng, aim_at_save=kill % 4 == 3)
    print(len(half_written))
