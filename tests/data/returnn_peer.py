"""Run by RETURNN's Python: read each dataset of a pickled request, and pickle its sequences."""

import pickle
import sys

import numpy as np
from returnn.datasets import init_dataset
from returnn.datasets.hdf import HDFDatasetWriter, SimpleHDFWriter


def sequences(spec, epoch):
    dataset = init_dataset(spec)
    dataset.init_seq_order(epoch=epoch)
    keys = [key for key in dataset.get_data_keys() if key not in ("raw", "orth")]
    result = []
    while dataset.is_less_than_num_seqs(index := len(result)):
        dataset.load_seqs(index, index + 1)
        result.append((dataset.get_tag(index), {key: dataset.get_data(index, key) for key in keys}))
    return result


def write_hdf_files(folder, spec):
    writer = HDFDatasetWriter(f"{folder}/dumped.hdf")
    writer.dump_from_dataset(init_dataset(spec), use_progress_bar=False)
    writer.close()
    writer = SimpleHDFWriter(f"{folder}/simple.hdf", dim=2)
    values = np.arange(12, dtype="float32").reshape(2, 3, 2)
    writer.insert_batch(values, [3, 1], ["x", "y"], extra={"z": np.array([[1], [2]]), "a": values})
    writer.close()


folder = sys.argv[1]
with open(f"{folder}/request.pkl", "rb") as file:
    request = pickle.load(file)
write_hdf_files(folder, request["translation"][0])
with open(f"{folder}/reply.pkl", "wb") as file:
    pickle.dump({name: sequences(*case) for name, case in request.items()}, file)
