"""Measure the CPU time of the searches with models that cost next to nothing, and n-gram models at two sizes.

python benchmarks/search_library.py [CASE...]
"""

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from highbeam import search
from highbeam.batch import Stream
from highbeam.search import Fusion, Outcome, Proposal, SearchOptions, Step, Term

STEPS, FRAMES, LABELS = 30, 200, 1000
BEAM = SearchOptions(12, end_label=None, keep_final_state=False)
RANDOM = np.random.default_rng(0)


@dataclass
class Bigrams:
    """Looks its scores up by the last label, in a table [64, labels]."""

    table: Any

    def initial_state(self, memory: Any, beam_size: int) -> Any:
        return ()

    def before_step(self, state: Any, step: Step) -> Proposal:
        return Proposal(tf.gather(self.table, step.labels % 64), state)

    def after_step(self, state: Any, step: Step) -> Outcome:
        return Outcome(state)


def log_probs(*shape: int) -> Any:
    return tf.nn.log_softmax(4 * RANDOM.standard_normal(shape, np.float32))


def posteriors() -> Stream:
    return Stream(log_probs(16, FRAMES, LABELS + 1), tf.fill([16], FRAMES))


def measure(name: str, steps: int, function: Callable[..., Any], *arguments: Any) -> None:
    program = tf.function(lambda *values: function(*values).scores, jit_compile=True, autograph=False)
    arguments = tf.nest.map_structure(tf.convert_to_tensor, arguments)
    seconds = []
    for _ in range(4):
        start = time.process_time()
        program(*arguments).numpy()
        seconds.append(time.process_time() - start)
    print(f"{name:50} {1000 * min(seconds) / steps:7.3f} ms a step, {seconds[0] - min(seconds):4.1f} s to compile")


def attention_search(options: SearchOptions, table: Any, lengths: Any, *terms: Term, **memory: Any) -> Any:
    decoder = Fusion(Term(Bigrams(table)), *terms) if terms else Bigrams(table)
    return search.beam_search(decoder, memory | {"lengths": lengths}, options, max_lengths=lengths, max_steps=STEPS)


def beam() -> None:
    for batch, beam_size, labels in [(256, 12, 72), (16, 12, 1000), (4, 12, 10025), (4, 5, 51865), (256, 1, 72)]:
        run = functools.partial(attention_search, replace(BEAM, beam_size=beam_size))
        name = f"batch {batch}, beam {beam_size}, {labels} labels"
        measure(name, STEPS, run, log_probs(64, labels), tf.fill([batch], STEPS))


def tail() -> None:
    lengths = np.array([STEPS] * 4 + [STEPS // 6] * 60, np.int32)
    for rows in (None, 8):
        run = functools.partial(attention_search, replace(BEAM, tail_rows=rows))
        measure(f"4 of 64 sequences 6 times as long, tail_rows={rows}", STEPS, run, log_probs(64, LABELS), lengths)


def ctc() -> None:
    def joint(table: Any, logits: Stream, lengths: Any) -> Any:
        scorer = search.CtcPrefixScorer(LABELS, LABELS)
        return attention_search(BEAM, table, lengths, Term(scorer, 0.3, "ctc"), ctc=scorer.memory(logits))

    options = SearchOptions.with_blank(12, LABELS)
    labels = Stream(RANDOM.integers(0, LABELS, [16, STEPS], np.int32), tf.fill([16], STEPS))
    measure("CTC greedy", FRAMES, lambda x: search.ctc_greedy_search(x, LABELS), posteriors())
    measure("CTC prefix", FRAMES, lambda x: search.ctc_prefix_search(x, options), posteriors())
    measure("CTC alignment", FRAMES, lambda *x: search.ctc_align(*x, LABELS), posteriors(), labels)
    measure("joint CTC", STEPS, joint, log_probs(64, LABELS), posteriors(), labels.lengths)


def write_arpa(path: Path, size: int, word_count: int) -> None:
    """A 4-gram model of `size` n-grams, whose words follow Zipf's law."""
    words = ["<s>", "</s>", *(f"w{number}" for number in range(word_count))]
    levels = [words]
    for share in (0.05, 0.35, 0.6):
        parents, lasts = (RANDOM.random(int(3 * share * size)) for _ in range(2))
        ranks = (len(words) ** lasts).astype(np.int64)
        keys = np.unique((parents**2 * len(levels[-1])).astype(np.int64) * len(words) + ranks)
        keys = np.sort(RANDOM.permutation(keys)[: int(share * size)])
        levels.append([f"{levels[-1][key // len(words)]} {words[key % len(words)]}" for key in keys.tolist()])
    with path.open("w") as file:
        file.write("\\data\\\n" + "".join(f"ngram {n}={len(level)}\n" for n, level in enumerate(levels, 1)))
        for order, level in enumerate(levels, 1):
            file.write(f"\\{order}-grams:\n")
            backoff = "\t-0.312345" * (order < len(levels))
            file.writelines(f"-{1 + index % 7}.234567\t{ngram}{backoff}\n" for index, ngram in enumerate(level))
        file.write("\\end\\\n")


def ngrams(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_arpa(Path(folder, "lm.arpa"), size, LABELS)
        start = time.process_time()
        model = search.read_arpa(Path(folder, "lm.arpa"))
        print(f"{len(model.ngrams.log_probs) - 2:,} n-grams: read in {time.process_time() - start:.1f} s", end=", ")
        model.save(Path(folder, "saved"))
        start = time.process_time()
        search.NgramModel.load(Path(folder, "saved"))
        print(f"loaded in {time.process_time() - start:.2f} s")

    def fused(lm: Any, table: Any, lengths: Any, *arrays: Any) -> Any:
        return attention_search(BEAM, table, lengths, Term(lm(*arrays), 0.5))

    words = model.words[3:]
    spellings = [(word, [1 + int(digit) for digit in word[1:]]) for word in words]
    lexicon = search.build_lexicon(model, spellings, 32, separators=[11])
    common = (tf.fill([16], STEPS), model.ngrams)
    by_label, by_word = (functools.partial(fused, lm) for lm in (search.LabelLm, search.WordLm))
    measure("  over 1000 labels", STEPS, by_label, log_probs(64, LABELS), *common, model.label_words(words))
    measure("  over words, 32 labels", STEPS, by_word, log_probs(64, 32), *common, lexicon)


CASES = {"beam": beam, "tail": tail, "ctc": ctc, "1M": lambda: ngrams(10**6), "10M": lambda: ngrams(10**7)}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
