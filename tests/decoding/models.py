"""Tiny model directories with random weights, and their scores worked out without any search."""

import itertools
import math

import numpy as np

from highbeam.config import ExperimentConfig
from highbeam.data.dataset import MemoryDataset
from highbeam.data.vocabulary import Words
from highbeam.decoding import Search
from highbeam.decoding.searcher import Searcher
from highbeam.model_directory import write_model_directory
from tests.network import nets
from tests.network.nets import linear

VOCABULARY = Words(["</s>", "<unk>", "a", "b"])
CLASSES = {"classes": {"dim": 4, "sparse": True}}
EXTERN_DATA = {"data": {"dim": 3}, **CLASSES}
STEPS = 3
WIDE = 64  # more than there are hypotheses
FINISHED = [labels for length in range(STEPS) for labels in itertools.product((1, 2, 3), repeat=length)]

_rng = np.random.default_rng(0)
INPUTS = [_rng.normal(size=(frames, 3)).astype(np.float32) for frames in (4, 3)]
DATASET = MemoryDataset({"data": INPUTS}, ids=["long", "short"])

CHOICE = {
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 4},
    "end": {"class": "compare", "from": "output", "value": 0},
}
SOFTMAX = {"class": "softmax", "target": "classes", "loss": "ce"}
CTC = {"ctc": {"class": "softmax", "from": "encoder", "target": "classes", "loss": "ctc"}}


def loop(unit, steps=STEPS):
    return {"output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": steps, "unit": unit | CHOICE}}


def attention(context=None, **choice):
    unit = {
        "embedding": linear("output", 3),
        "state": linear(["prev:embedding", "prev:context"], 3, "tanh"),
        "energy": {"class": "combine", "kind": "mul", "from": ["base:encoder", "state"]},
        "summed": linear("energy", 1),
        "weights": {"class": "softmax_over_spatial", "from": "summed"},
        "context": context or {"class": "generic_attention", "weights": "weights", "base": "base:encoder"},
        "prob": {**SOFTMAX, "from": ["state", "context"]},
    }
    network = {"encoder": linear("data", 3, "tanh"), **loop(unit), **CTC}
    network["output"]["unit"]["output"] = CHOICE["output"] | choice
    return network


def language_model():
    state = {"class": "rec", "unit": "lstm", "from": "prev:embedding", "n_out": 3}
    return loop({"embedding": linear("output", 3), "state": state, "prob": {**SOFTMAX, "from": "state"}}, steps=1)


def save(path, network, extern_data=EXTERN_DATA, seed=0, vocabulary=VOCABULARY, front_end=None, **settings):
    """The directory's path, and the same model for teacher forcing."""
    model = nets.model(network, extern_data)
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(size=v.shape).astype(np.float32) for name, v in sorted(model.parameters.items())}
    model.load_weights(weights)
    config = {"network": network, "extern_data": extern_data, "debug_print_layer_output_template": False, **settings}
    write_model_directory(
        path, config=ExperimentConfig(config), weights=weights, target_vocabulary=vocabulary, front_end=front_end
    )
    return str(path), model


def search(path, dataset=DATASET, compiled=False, **options):
    return Searcher(path, Search(**options), compiled=compiled).search(dataset).transcripts


def raw_scores(transcript):
    return {tuple(each.labels): each.raw_score for each in transcript.hypotheses if each.finished}


def step_probabilities(model, frames=None, sentences=FINISHED, layer="output/prob"):
    """By teacher forcing: for each sentence, the probability of each of its labels and of its end."""
    targets = [np.array([*labels, 0], np.int32) for labels in sentences]
    batch = {"classes": targets, "data": [frames] * len(targets), "delayed": [np.roll(each, 1) for each in targets]}
    outputs = model.forward(batch, [layer])[layer]
    picked = (output[np.arange(len(target)), target] for output, target in zip(outputs, targets, strict=True))
    return dict(zip(sentences, picked, strict=True))


def log_probs(*arguments, **options):
    return {labels: float(np.log(steps).sum()) for labels, steps in step_probabilities(*arguments, **options).items()}


def ctc_paths(posteriors):
    """Each path's labels, probability and frames. The blank is the last label."""
    frames, count = posteriors.shape
    for path in itertools.product(range(count), repeat=frames):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != count - 1)
        yield labels, float(np.prod(posteriors[np.arange(frames), path], dtype=np.float64)), path


def ctc_log_probs(posteriors):
    totals = {}
    for labels, probability, _ in ctc_paths(posteriors):
        totals[labels] = totals.get(labels, 0.0) + probability
    return {labels: math.log(total) for labels, total in totals.items()}


def write_arpa(path, unigrams, bigrams=()):
    """A model without back-off weights, from probabilities."""
    sections = [{"<s>": 1e-99, **unigrams}, *([bigrams] if bigrams else [])]
    lines = ["\\data\\", *(f"ngram {order}={len(each)}" for order, each in enumerate(sections, 1))]
    for order, each in enumerate(sections, 1):
        lines += ["", f"\\{order}-grams:", *(f"{math.log10(p)}\t{words}" for words, p in each.items())]
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))
    return str(path)


def arpa_log_prob(words, unigrams, bigrams=()):
    pairs = itertools.pairwise(["<s>", *words, "</s>"])
    return sum(math.log(dict(bigrams).get(f"{first} {second}", unigrams[second])) for first, second in pairs)
