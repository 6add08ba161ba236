"""Time and peak memory of data preparation at two sizes, and the time to read a random batch.

    python benchmarks/data_scale.py [speech] [text]

Each size runs the whole chain of jobs in one new process, on generated data. Times are CPU seconds.
"""

import contextlib
import io
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile

from highbeam.data.dataset import open_dataset
from highbeam_setups.corpora import Data, Units, import_corpus, parallel_text, prepare_speech
from highbeam_sis.api import tk
from highbeam_sis.in_process import experiment

SIZES = {"speech": 300, "text": 25_000}
BATCH = 128


def write_sentences(path: Path, count: int, numbered: bool = False) -> Path:
    choose = random.Random(path.name)
    words = ["".join(choose.choices("abcdefghijklmnop", k=choose.randint(2, 9))) for _ in range(10_000)]
    with path.open("w") as file:
        for number in range(count):
            print(*[f"u{number}"] * numbered, *choose.choices(words, k=12), file=file)
    return path


def speech(folder: Path, count: int) -> Data:
    """A Kaldi directory whose utterances are 4 s of FLAC each."""
    soundfile.write(folder / "audio.flac", np.random.default_rng(0).normal(0, 0.1, 4 * 16000), 16000)
    write_sentences(folder / "text", count, numbered=True)
    with (folder / "wav.scp").open("w") as file:
        file.writelines(f"u{number} flac -c -d -s audio.flac |\n" for number in range(count))
    corpus = import_corpus(folder)
    return prepare_speech(corpus, corpus, {}, shards=1)


def text(folder: Path, count: int) -> Data:
    """Sentence pairs of 12 words, with 2,000 BPE merges."""
    files = [write_sentences(folder / side, count) for side in ("source", "target")]
    return parallel_text(files, files, {}, units=Units("bpe", 2000))


def measure(kind: str, count: int) -> str:
    with tempfile.TemporaryDirectory() as folder, experiment(Path(folder)):
        spec = {"speech": speech, "text": text}[kind](Path(folder), count).train.dataset
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            tk.run(spec)
        seconds = time.process_time() - start
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        dataset = open_dataset(spec)
        indices = random.choices(range(count), k=100 * BATCH)
        start = time.process_time()
        for index in indices:
            dataset[index]
        milliseconds = (time.process_time() - start) * 10
    return f"{kind} {count:>7}: {seconds:5.1f} s, peak {megabytes:4.0f} MB; a batch of {BATCH} in {milliseconds:.2f} ms"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for kind in sys.argv[1:] or SIZES:
            for factor in (1, 10):
                print(processes.submit(measure, kind, SIZES[kind] * factor).result(), flush=True)
