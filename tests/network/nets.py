"""Small networks and batches that several tests share."""

import numpy as np
import tensorflow as tf

from highbeam import Model, SpatialDim
from highbeam.batch import pad_batch

EXTERN_DATA = {"data": {"dim": 5}, "classes": {"dim": 5, "sparse": True}}


def model(network, extern_data=EXTERN_DATA, **options):
    return Model(network, extern_data, **{"compiled": False, "debug_print_layer_output_template": False, **options})


def batch(frames=(7, 3, 5), labels=(4, 2, 3), seed=0):
    """Targets end with label 0 and hold it nowhere else."""
    rng = np.random.default_rng(seed)
    return {
        "data": [rng.normal(size=(count, 5)).astype(np.float32) for count in frames],
        "classes": [np.append(rng.integers(1, 5, count - 1), 0).astype(np.int32) for count in labels],
    }


def alone(sequences, row):
    return {key: [arrays[row]] for key, arrays in sequences.items()}


def randomize(model, scale=0.5):
    """Biases start at zero, which would hide their mistakes."""
    for index, (_, variable) in enumerate(sorted(model.parameters.items())):
        variable.assign(np.random.default_rng(index).normal(0, scale, variable.shape))
    return model


def objective_and_gradients(model, sequences, training=False, padding=2):
    frames = {key: max(map(len, arrays)) + padding for key, arrays in sequences.items()}
    padded = pad_batch(sequences, len(sequences["data"]) + padding, frames)

    @tf.function(autograph=False, jit_compile=model.compiled)
    def program(padded):
        with tf.GradientTape() as tape:
            objective = model.loss_program(padded, 0, training).objective
        return objective, tape.gradient(objective, model.parameters, unconnected_gradients="zero")

    objective, gradients = program(padded)
    return float(objective), {path: tf.convert_to_tensor(value).numpy() for path, value in gradients.items()}


def linear(source, n_out, activation=None, **options):
    return {"class": "linear", "from": source, "n_out": n_out, "activation": activation, **options}


def attention(**loop_options):
    """The layout of the attention LSTMs in published RETURNN configs."""
    lstm = {"class": "rec", "unit": "nativelstm2", "n_out": 3}
    return {
        "fw": {**lstm, "direction": 1},
        "bw": {**lstm, "direction": -1},
        "encoder": {"class": "pool", "mode": "max", "padding": "same", "pool_size": (2,), "from": ["fw", "bw"]},
        "enc_ctx": linear("encoder", 4),
        "fertility": linear("encoder", 1, "sigmoid"),
        "enc_value": {"class": "split_dims", "axis": "F", "dims": (1, 6), "from": "encoder"},
        "output": {
            "class": "rec",
            "from": [],
            "target": "classes",
            "max_seq_len": "max_len_from('base:encoder') * 2",
            "unit": {
                "output": {"class": "choice", "target": "classes", "beam_size": 4, "from": "prob", "initial_output": 0},
                "end": {"class": "compare", "from": "output", "value": 0},
                "embed": linear("output", 3, initial_output=0),
                "feedback": linear("prev:coverage", 4),
                "query": linear("s", 4),
                "energy_in": {"class": "combine", "kind": "add", "from": ["base:enc_ctx", "feedback", "query"]},
                "energy_tanh": {"class": "activation", "activation": "tanh", "from": "energy_in"},
                "energy": linear("energy_tanh", 1),
                "weights": {"class": "softmax_over_spatial", "from": "energy"},
                "coverage": {
                    "class": "eval",
                    "from": ["prev:coverage", "weights", "base:fertility"],
                    "eval": "source(0) + source(1) * source(2) * 0.5",
                    "out_type": {"dim": 1, "shape": (None, 1)},
                },
                "heads": {"class": "generic_attention", "weights": "weights", "base": "base:enc_value"},
                "att": {"class": "merge_dims", "axes": "except_batch", "from": "heads"},
                "s": {"class": "rnn_cell", "unit": "LSTMBlock", "from": ["prev:embed", "prev:att"], "n_out": 4},
                "readout_in": linear(["s", "prev:embed", "att"], 6),
                "readout": {"class": "reduce_out", "mode": "max", "num_pieces": 2, "from": "readout_in"},
                "prob": {"class": "softmax", "from": "readout", "dropout": 0.3, "target": "classes", "loss": "ce"},
            },
            **loop_options,
        },
        "decision": {"class": "decide", "from": "output"},
        "ctc": {"class": "softmax", "from": ["fw", "bw"], "loss": "ctc", "target": "classes", "loss_scale": 0.3},
    }


def retagged_time():
    """A loop over the input that also looks at all of the input, under another time dim."""
    return {
        "encoder": {"class": "reinterpret_data", "from": "data", "set_dim_tags": {"T": SpatialDim("new-time")}},
        "output": {
            "class": "rec",
            "from": "data",
            "unit": {
                "dense": {"class": "reinterpret_data", "from": "prev:output", "set_sparse": False},
                "float": {"class": "cast", "from": "dense", "dtype": "float32"},
                "feature": {"class": "expand_dims", "from": "float", "axis": "F"},
                "joined": {"class": "copy", "from": ["base:encoder", "feature"]},
                "pooled": {"class": "reduce", "from": "joined", "mode": "max", "axis": "stag:new-time"},
                "prob": {"class": "softmax", "from": "pooled", "target": "classes", "loss": "ce"},
                "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 3, "initial_output": 0},
            },
        },
    }


def decoder(layers, **loop_options):
    """A loop in which `layers` lead from `prev:embed` and `base:encoder` to `hidden`."""
    unit = {
        "output": {"class": "choice", "target": "classes", "beam_size": 4, "from": "prob"},
        "end": {"class": "compare", "from": "output", "value": 0},
        "embed": linear("output", 4),
        "prob": {"class": "softmax", "from": ["hidden", "base:encoder"], "target": "classes", "loss": "ce"},
        **layers,
    }
    return {
        "encoder": {"class": "reduce", "mode": "mean", "axis": "T"},
        "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": unit, **loop_options},
    }


def teacher_forced_score(model, frames, hypothesis, ends=True):
    labels = hypothesis.labels + [0] * (ends and hypothesis.finished)
    probabilities = model.forward({"data": [frames], "classes": [labels]}, ["output/prob"])["output/prob"][0]
    return np.log(probabilities[np.arange(len(labels)), labels]).sum()
