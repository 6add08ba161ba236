"""Asks RETURNN, in its own environment: `python returnn_oracle.py QUESTION CASES.json ANSWERS.json`."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from returnn.config import Config
from returnn.datasets.generating import StaticDataset
from returnn.datasets.hdf import HDFDataset
from returnn.engine.base import EngineBase
from returnn.learning_rate_control import load_learning_rate_control_from_config
from returnn.log import log


def control_after(settings, scores):
    control = load_learning_rate_control_from_config(Config(settings))
    for epoch, errors in enumerate(scores, 1):
        control.get_learning_rate_for_epoch(epoch)
        control.set_epoch_error(epoch, errors)
    return control


def rates(settings, scores):
    control = control_after(settings, scores)
    return [control.get_learning_rate_for_epoch(epoch + 1) for epoch in range(len(scores))]


def kept(settings, scores):
    stored = {epoch: epoch for epoch in range(1, len(scores) + 1)}
    engine = SimpleNamespace(
        config=Config(settings),
        learning_rate_control=control_after(settings, scores),
        _do_save=lambda: True,
        get_existing_models=lambda **_: dict(stored),
        delete_model=stored.pop,
    )
    EngineBase.cleanup_old_models(engine)
    return sorted(stored)


def chunks(lengths, chunking, min_chunk_size):
    data = [{key: np.zeros((length, 1), "float32") for key, length in one.items()} for one in lengths]
    dataset = StaticDataset(data, chunking=chunking, min_chunk_size=min_chunk_size)
    dataset.init_seq_order(epoch=1)
    spans = dataset.iterate_seqs(used_data_keys=set(lengths[0]))
    return [[index, {key: [int(start[key]), int(end[key])] for key in lengths[0]}] for index, start, end in spans]


def trained(settings, weights):
    from returnn.tf.engine import Engine

    config = Config(settings | {"use_tensorflow": True, "device": "cpu", "tf_log_dir": None})
    engine = Engine(config)
    engine.init_train_from_config(config, HDFDataset(files=settings["train"]["files"]))
    engine.network.recurrent = True  # or RETURNN joins sequences, and puts one more than max_seqs in a batch
    layer = engine.network.layers["output"]
    layer.set_param_values_by_dict({name: np.float32(weights[f"output/{name}"]) for name in "Wb"}, engine.tf_session)
    engine.train()
    values = layer.get_param_values_dict(engine.tf_session)
    engine.finalize()
    return {f"output/{name}": array.tolist() for name, array in values.items()}


if __name__ == "__main__":
    log.initialize(verbosity=[1])
    question, cases, answers = sys.argv[1:]
    results = [globals()[question](**case) for case in json.loads(Path(cases).read_text())]
    Path(answers).write_text(json.dumps(results))
