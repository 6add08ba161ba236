"""Runs in RETURNN's own environment: saves a checkpoint for each config, and what RETURNN computes with it.

Each argument is a config's path. Beside it appear `model.<last epoch>` and `returnn.pickle`, which holds for each
sequence of the config's `dev` its id, arrays, objective and best hypothesis, each computed with that sequence alone.
"""

import os
import pickle
import sys
from contextlib import contextmanager

import numpy as np
import returnn.__old_mod_loader__
import tensorflow as tf
from returnn.config import Config, global_config_ctx
from returnn.datasets import init_dataset
from returnn.log import log
from returnn.tf.network import TFNetwork
from returnn.util.basic import BackendEngine, BehaviorVersion


@contextmanager
def built(path, task):
    config = Config({"task": task})
    config.load_file(path)
    BackendEngine.select_engine(config=config)
    with global_config_ctx(config), tf.Graph().as_default(), tf.compat.v1.Session() as session:
        # As in RETURNN's engine: a constant False would leave out the losses.
        train_flag = task == "train" and tf.compat.v1.placeholder_with_default(False, ())
        network = TFNetwork(config=config, train_flag=train_flag, search_flag=task == "search")
        network.construct_from_dict(config.typed_value("network"))
        yield config, network, session


def sequences(config):
    dataset = init_dataset(config.typed_value("dev"))
    dataset.init_seq_order(epoch=1)
    found = []
    while dataset.is_less_than_num_seqs(index := len(found)):
        dataset.load_seqs(index, index + 1)
        arrays = {key: dataset.get_data(index, key) for key in dataset.get_data_keys()}
        found.append({"id": dataset.get_tag(index), "data": arrays})
    return found


def feed(network, arrays):
    values = {network.extern_data.get_batch_info().dim: 1}
    for key in network.get_used_data_keys():
        data = network.extern_data.data[key]
        values[data.placeholder] = arrays[key][None]
        values[data.get_sequence_lengths()] = [len(arrays[key])]
    return values


def run(path):
    with built(path, "train") as (config, network, session):
        checkpoint = os.path.abspath(f"model.{config.int('num_epochs', 1):03}")
        objective = network.get_objective()
        network.initialize_params(session)
        # Initial weights give nearly flat scores, and zero biases would hide a misplaced one.
        rng = np.random.default_rng(1)
        for variable in network.get_params_list():
            values = session.run(variable)
            variable.load(2 * values + rng.normal(0, 0.3, values.shape), session)
        network.save_params_to_file(checkpoint, session)
        results = sequences(config)
        for result in results:
            result["objective"] = float(session.run(objective, feed(network, result["data"])))
    with built(path, "search") as (config, network, session):
        best = network.construct_layer(config.typed_value("network"), config.typed_value("search_output_layer")).output
        network.load_params_from_file(checkpoint, session)
        fetches = best.get_placeholder_as_batch_major(), best.get_sequence_lengths()
        for result in results:
            (labels,), (length,) = session.run(fetches, feed(network, result["data"]))
            result["best"] = labels[:length].tolist()
    with open("returnn.pickle", "wb") as file:
        pickle.dump(results, file)


if __name__ == "__main__":
    returnn.__old_mod_loader__.setup()
    log.initialize(verbosity=[2])
    tf.get_logger().disabled = True
    BehaviorVersion.set(0)
    for path in sys.argv[1:]:
        os.chdir(os.path.dirname(path))
        run(path)
