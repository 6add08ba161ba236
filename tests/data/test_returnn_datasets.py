import gzip
import json
import pickle
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from highbeam.data.archives import unpack
from highbeam.data.audio import read_audio
from highbeam.data.front_end import load_front_end
from highbeam.data.hdf import write_hdf
from highbeam.data.hdf_corpus import hdf_references, hdf_vocabulary
from highbeam.data.learn_vocabulary import learn_vocabulary
from highbeam.data.readers import open_corpus
from highbeam.data.settings import Units
from highbeam.errors import HighbeamError
from highbeam.returnn.datasets import open_returnn_dataset, returnn_front_end, returnn_target_vocabulary
from tests.data.helpers import noise, peer_python, write, write_audio

TEXTS = ["A CAT SAT", "THE $NUM { 1 } HAT [noise] ÄH", "A (THE) MAT[x]Y Z", "THAT"]
AUDIO = {
    "mfcc": {},
    "mfcc options": {
        "with_delta": 2,
        "preemphasis": 0.97,
        "join_frames": 3,
        "feature_options": {"n_mels": 50, "fmin": 60},
    },
    "log mel": {
        "features": "log_mel_filterbank",
        "num_feature_filters": 80,
        "norm_mean": "per_seq",
        "norm_std_dev": "per_seq",
    },
    "log log mel": {"features": "log_log_mel_filterbank", "window_len": 0.0251, "norm_mean": 2.0},
    "db mel": {
        "features": "db_mel_filterbank",
        "peak_normalization": False,
        "feature_options": {"fmax": 7600, "center": False},
    },
    "spectrogram": {"features": "linear_spectrogram", "num_feature_filters": 256},
    "raw": {"features": "raw", "sample_rate": 16000},
}


def text_specs(folder):
    words = {"<S>": 0, "</S>": 0, "UNK": 1, "A": 2, "THE": 3, "CAT": 4, "[NOISE]": 5, "MAT": 6, "[X]Y": 7}
    for side in ("source", "target"):
        (folder / f"{side}.vocab.pkl").write_bytes(pickle.dumps(words, protocol=2))
    write(folder / "source.dev", "\n".join(TEXTS) + "\n\n")
    (folder / "target.dev.gz").write_bytes(gzip.compress("\n".join(["", *TEXTS[::-1]]).encode()))
    corpus = {"class": "LmDataset", "corpus_file": str(folder / "source.dev")}
    unknown = {"auto_replace_unknown_symbol": True, "unknown_symbol": "UNK"}
    characters = write(folder / "characters", "\n".join(["[END]", "UNK", "_", "[NOISE]", *"ACEHT"]))
    return {
        "translation": {
            "class": "TranslationDataset",
            "path": str(folder),
            "file_postfix": "dev",
            "unknown_label": "UNK",
        }
        | {"source_postfix": " </S>", "target_postfix": " </S>"},
        "word lm": corpus
        | unknown
        | {"orth_symbols_map_file": str(write(folder / "words", "".join(f"{w} {n}\n" for w, n in words.items())))}
        | {
            "word_based": True,
            "seq_end_symbol": "</S>",
            "add_delayed_seq_data": True,
            "delayed_seq_data_start_symbol": "<S>",
        },
        "character lm": corpus
        | unknown
        | {"orth_symbols_file": str(characters), "word_end_symbol": "_"}
        | {"orth_replace_map_file": str(write(folder / "replace.json", json.dumps({"S": "TH", "Z": ""})))},
        "vocab lm": corpus
        | {"orth_vocab": {"vocab_file": str(write(folder / "dict", repr(words))), "seq_postfix": [0]}},
    }


def ogg_zip(folder, recordings):
    with zipfile.ZipFile(folder / "speech.zip", "w") as archive:
        entries = []
        for number, (text, samples) in enumerate(zip(TEXTS, recordings, strict=True)):
            archive.write(write_audio(folder / "a.ogg", samples), f"speech/{number}.ogg")
            entries.append(
                {"text": text, "duration": len(samples) / 16000, "file": f"{number}.ogg", "seq_name": f"line-{number}"}
            )
        archive.writestr("speech.txt", repr(entries))
    return {"class": "OggZipDataset", "path": str(folder / "speech.zip"), "audio": {}, "targets": None}


def bpe_options(folder, texts):
    pieces = learn_vocabulary(texts, Units("bpe", 300))
    kept = [label for label in pieces.labels[2:] if random.Random(label).random() < 0.8]
    numbers = {"<s>": 0, "</s>": 0, "<unk>": 1} | {label: number for number, label in enumerate(kept, start=2)}
    vocabulary = "{\n" + "".join(f"{label!r}: {number},\n" for label, number in numbers.items()) + "}\n"
    files = {
        "bpe_file": write(folder / "codes", "\n".join(pieces.codes)),
        "vocab_file": write(folder / "vocab", vocabulary),
    }
    return {name: str(path) for name, path in files.items()} | {"unknown_label": "<unk>", "seq_postfix": [0]}


def speech_specs(folder, sample):
    root = folder / "unpacked/LibriSpeech"
    unpack(sample, root.parent)
    (root / "train-clean-100").mkdir()  # RETURNN looks for it
    for subset in ("test-clean", "test-other", "train-clean-100"):
        shutil.make_archive(folder / subset, "zip", root.parent, f"LibriSpeech/{subset}")
    utterances = list(open_corpus(root))
    bpe = bpe_options(folder, [utterance.text for utterance in utterances])
    np.savetxt(folder / "mean", np.linspace(-5, 5, 40))
    np.savetxt(folder / "deviation", np.linspace(1, 30, 40))
    audio = {"norm_mean": str(folder / "mean"), "norm_std_dev": str(folder / "deviation")}
    libri = {"class": "LibriSpeechCorpus", "path": str(root), "prefix": "test", "audio": audio, "bpe": bpe}
    zipped = ogg_zip(folder, [read_audio(u._replace(end=0.5 + n / 7))[0] for n, u in enumerate(utterances[:4])])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(u.text for u in utterances), model_prefix=folder / "pieces", vocab_size=80, minloglevel=2
    )
    characters = {"class": "CharacterTargets", "vocab_file": str(write(folder / "letters", "\n".join("@ ACT")))}
    short = {"max_mean_len": 40, "subdirs": ["test-other"]}
    return {name: zipped | {"audio": audio} for name, audio in AUDIO.items()} | {
        "librispeech": libri,
        "librispeech subset": libri | {"path": str(folder), "use_zip": True, "fixed_random_subset": 7},
        "old filter": libri | {"epoch_wise_filter": {(1, 5): short}},
        "new filter": libri
        | {"epoch_wise_filter": {(1, None): short | {"use_new_filter": True}, (2, 3): {"subdirs": []}}},
        "ogg filter": zipped | {"targets": bpe, "epoch_wise_filter": {(1, 1): {"max_mean_len": 60}}},
        "ogg subset": zipped | {"audio": None, "targets": characters, "fixed_random_subset": 0.75},
        "ogg segments": zipped
        | {"targets": {"class": "SentencePieces", "model_file": str(folder / "pieces.model"), "add_eos": True}}
        | {"segment_file": str(write(folder / "segments", "line-3\nline-1\n"))},
    }


def joining_specs(folder, specs):
    arrays = {"data": np.ones((3, 2), np.float32), "z": np.arange(2), "classes": np.arange(4, dtype=np.int32)}
    write_hdf(
        folder / "ours.hdf",
        [("ü", arrays), ("b", {key: 1 + value[1:] for key, value in arrays.items()})],
        {"classes": 5},
    )
    write_hdf(
        folder / "labels.hdf", [(name, {"classes": np.array([n])}) for n, name in enumerate("büc")], {"classes": 5}
    )
    hdf = {
        name: {"class": "HDFDataset", "files": [str(folder / f"{name}.hdf")]}
        for name in ("ours", "labels", "dumped", "simple")
    }
    lists = {"x": ["line-2", "line-0"], "y": ["line-1", "line-3"]}
    (folder / "lists.pkl").write_bytes(pickle.dumps(lists))
    meta = {"class": "MetaDataset", "data_map": {"data": ("x", "data"), "classes": ("y", "classes")}}
    return {f"{name} hdf": spec for name, spec in hdf.items()} | {
        "filtered hdf": hdf["ours"] | {"seq_list_filter_file": str(write(folder / "kept", "b\n"))},
        "meta": meta | {"datasets": {"x": hdf["ours"], "y": hdf["labels"]}, "seq_order_control_dataset": "x"},
        "meta lists": meta
        | {"datasets": {"x": specs["mfcc"], "y": specs["translation"]}, "seq_list_file": str(folder / "lists.pkl")},
    }


@pytest.fixture(scope="module")
def peer(tmp_path_factory, shared):
    python, folder = peer_python("returnn", "librosa", "sentencepiece"), tmp_path_factory.mktemp("returnn")
    specs = text_specs(folder) | speech_specs(folder, shared / "data/librispeech/librispeech-sample.tar.gz")
    specs |= joining_specs(folder, specs)
    (folder / "request.pkl").write_bytes(pickle.dumps({name: (spec, 1) for name, spec in specs.items()}))
    subprocess.run([python, "-P", Path(__file__).with_name("returnn_peer.py"), folder], check=True)
    return specs, pickle.loads((folder / "reply.pkl").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *AUDIO,
        *("translation", "word lm", "character lm", "vocab lm", "librispeech", "librispeech subset", "old filter"),
        *("new filter", "ogg filter", "ogg subset", "ogg segments", "ours hdf", "labels hdf", "dumped hdf"),
        *("simple hdf", "filtered hdf", "meta", "meta lists"),
    ],
)
def test_sequences_equal_returnns(peer, name):
    spec, expected = peer[0][name], peer[1][name]
    dataset = open_returnn_dataset(spec)
    order = dataset.filter_epoch(1, np.arange(len(dataset)))
    assert [dataset.ids[index] for index in order] == [tag for tag, _ in expected] != []
    for index, (_, arrays) in zip(order, expected, strict=True):
        ours = dataset[index]
        assert ours.keys() == arrays.keys()
        for key, values in arrays.items():
            assert dataset.lengths(key)[index] == len(values)
            assert ours[key].shape == values.shape
            # RETURNN's float32 mean of a constant band is off by 1e-6, which `per_seq` divides by 0.01.
            np.testing.assert_allclose(ours[key], values, rtol=1e-5, atol=2e-4 if name == "log mel" else 1e-4)


@pytest.mark.slow
def test_references_come_from_returnns_hdf(peer):
    files = peer[0]["dumped hdf"]["files"]
    references = hdf_references(files, "classes", hdf_vocabulary(files[0], "classes", end_label=0))
    assert [utterance.text for utterance in references][-1] == "A CAT UNK"


def test_what_a_model_directory_stores_gives_the_training_input(tmp_path):
    spec = text_specs(tmp_path)["translation"]
    returnn_front_end(spec).save(tmp_path / "text.json")
    assert load_front_end(tmp_path / "text.json").from_input("A CAT SAT").tolist() == [2, 4, 1, 0]
    assert open_returnn_dataset(spec)[0]["data"].tolist() == [2, 4, 1, 0]
    assert returnn_target_vocabulary(spec).decode([3, 4]) == "THE CAT"

    spec = ogg_zip(tmp_path, [noise(0.2)] * 4) | {"targets": bpe_options(tmp_path, TEXTS * 2), "partition_epoch": 2}
    meta = {"class": "MetaDataset", "datasets": {"x": spec}, "seq_order_control_dataset": "x"}
    meta["data_map"] = {"data": ("x", "data"), "bpe": ("x", "classes")}
    returnn_front_end(meta).save(tmp_path / "audio.json")
    front_end, dataset = load_front_end(tmp_path / "audio.json"), open_returnn_dataset(meta)
    np.testing.assert_array_equal(front_end.from_input(tmp_path / "a.ogg"), dataset[3]["data"])
    assert front_end.features.sample_rate == 16000
    assert dataset.partition_epoch == 2
    assert returnn_target_vocabulary(meta, "bpe").decode(dataset[3]["bpe"][:-1]) == "THAT"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class": "ExternSprintDataset"}, "'ExternSprintDataset' is not supported"),
        ({"audio": {"random_permute": True}}, "random_permute=True is not supported"),
        ({"audio": {"features": "f0"}}, "'f0' are not supported"),
        ({"audio": {"norm_mean": [1, 2]}}, "mean must be one number, 40 numbers"),
        ({"window": 3}, "window=3 is not supported"),
        ({"segments_file": "x"}, "Did you mean 'segment_file'"),
        ({"targets": {"class": "SamplingBytePairEncoding"}}, "'SamplingBytePairEncoding' is not supported"),
        ({"targets": {"labels": ["a"]}}, "lacks its unknown label 'UNK'"),
    ],
)
def test_what_would_change_the_numbers_is_refused(tmp_path, change, message):
    with pytest.raises(HighbeamError, match=message):
        open_returnn_dataset(ogg_zip(tmp_path, [noise(0.1)] * 4) | change)


def test_vocabulary_files_are_not_code(tmp_path):
    specs = text_specs(tmp_path)
    (tmp_path / "source.vocab.pkl").write_bytes(pickle.dumps({"a": Path("x")}))
    with pytest.raises(HighbeamError, match="only plain values are read"):
        open_returnn_dataset(specs["translation"])
    write(tmp_path / "dict", "{'a': int('0')}")
    with pytest.raises(HighbeamError, match="as plain values"):
        open_returnn_dataset(specs["vocab lm"])
