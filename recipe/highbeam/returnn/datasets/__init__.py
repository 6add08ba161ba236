"""RETURNN's dataset classes, as views on our own data code. An option that we do not honour is refused by name."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from highbeam.data.dataset import ORDER_OPTIONS, Dataset, join_datasets, open_dataset
from highbeam.data.front_end import FrontEnd
from highbeam.data.hdf import HDFDataset
from highbeam.data.vocabulary import Vocabulary
from highbeam.errors import HighbeamError, suggest
from highbeam.files import StrPath, read_lines
from highbeam.returnn.datasets import speech, text
from highbeam.returnn.datasets.options import Options
from highbeam.returnn.datasets.view import View
from highbeam.returnn.datasets.vocabularies import read_plain_pickle, returnn_vocabulary

__all__ = ["open_returnn_dataset", "returnn_front_end", "returnn_target_vocabulary", "returnn_vocabulary"]

_WITHOUT_EFFECT = ("class", "name", "use_cache_manager", "cache_byte_size", "estimated_num_seqs")
_OF_RETURNNS_SHUFFLING = ("fixed_random_seed", "random_seed_offset", "seq_order_seq_lens_file")
_NEUTRAL = {
    "window": 1,
    "repeat_epoch": 1,
    "chunking": "0",
    "unique_seq_tags": False,
    "shuffle_frames_of_nseqs": 0,
    "add_random_phone_seqs": 0,
    "error_on_invalid_seq": True,
}
_SPEECH = ("OggZipDataset", "LibriSpeechCorpus")


def open_returnn_dataset(spec: Any) -> Dataset:
    """Open a config's `train`, `dev` or `search_data`: a dict, a function that gives one, or HDF file names."""
    return open_dataset(spec) if hasattr(spec, "lengths") else _open(spec)


def returnn_front_end(spec: Any, key: str = "data") -> FrontEnd | None:
    """What makes `key` from a user's audio or text. None if the dataset holds finished features or has no input."""
    options, _ = _supplier(spec, key)
    if options.owner in _SPEECH:
        return speech.decoding_front_end(options)
    return text.translation_front_end(options) if options.owner == "TranslationDataset" else None


def returnn_target_vocabulary(spec: Any, key: str = "classes") -> Vocabulary | None:
    """The labels of `key`, if the dataset names a vocabulary."""
    options, key = _supplier(spec, key)
    if options.owner in _SPEECH:
        encoder = speech.target_encoder(options)
        return None if encoder is None else encoder.vocabulary
    if options.owner == "LmDataset":
        return text.language_model_vocabulary(options)
    return text.translation_encoder(options, key).vocabulary if options.owner == "TranslationDataset" else None


def _options(spec: Any) -> Options:
    spec = spec() if callable(spec) else spec
    if isinstance(spec, str | os.PathLike | list):
        spec = {"class": "HDFDataset", "files": spec.split(",") if isinstance(spec, str) else spec}
    if not isinstance(spec, Mapping) or "class" not in spec:
        raise HighbeamError(f"Expected a dataset as a dict with a 'class', not {spec!r}.")
    return Options(spec["class"], spec)


def _supplier(spec: Any, key: str) -> tuple[Options, str]:
    """The dataset that supplies `key`, which may lie within a MetaDataset, and its name for that key."""
    options = _options(spec)
    if options.owner != "MetaDataset" or key not in options.get("data_map"):
        return options, key
    name, inner_key = options.get("data_map")[key]
    return _supplier(options.get("datasets")[name], inner_key)


def _open(spec: Any) -> View:
    options = _options(spec)
    if options.owner not in _CLASSES:
        raise HighbeamError(f"The dataset class {options.owner!r} is not supported. {suggest(options.owner, _CLASSES)}")
    view = _CLASSES[options.owner](options)
    order = {name: options.get(name, None) or getattr(view, name) for name in ORDER_OPTIONS}
    if path := options.file("seq_list_filter_file", None):
        wanted = set(_read_ids(path))
        view = View(view, [name for name in view.ids if name in wanted], view.curriculum)
    vars(view).update(order)
    options.ignore(*_WITHOUT_EFFECT, *_OF_RETURNNS_SHUFFLING)
    options.finish(**_NEUTRAL)
    if not len(view):
        raise HighbeamError(f"{options.owner}: no sequence is left. Check its lists of segments.")
    return view


def _meta(options: Options) -> View:
    specs, data_map = options.get("datasets"), options.get("data_map")
    control = options.get("seq_order_control_dataset", None)
    used = {control, *(name for name, _ in data_map.values())}
    views = {name: _open(spec) for name, spec in specs.items() if name in used}
    datasets = _listed(views, options.file("seq_list_file", None), control or data_map.get("data", (None,))[0])
    options.ignore("seq_lens_file", "data_dims", "data_dtypes")
    view = View(join_datasets(datasets, data_map, control))
    if control:
        vars(view).update({name: getattr(views[control], name) for name in (*ORDER_OPTIONS, "curriculum")})
    return view


def _listed(views: Mapping[str, View], seq_list_file: Any, leader: str | None) -> Mapping[str, View]:
    """With one list of ids per dataset, entries at the same position belong together and get the leader's id."""
    if not seq_list_file:
        return views
    if isinstance(seq_list_file, Mapping):
        lists = {name: _read_ids(path) for name, path in seq_list_file.items()}
    else:
        found = _read_ids(seq_list_file)
        lists = found if isinstance(found, dict) else dict.fromkeys(views, found)
    if leader not in views or len({len(lists.get(name, ())) for name in views}) != 1:
        raise HighbeamError(f"MetaDataset: seq_list_file needs equally many ids for each of {', '.join(views)}.")
    listed = {name: View(view, lists[name]) for name, view in views.items()}
    for view in listed.values():
        view.ids = lists[leader]
    return listed


def _read_ids(path: StrPath) -> Any:
    if os.fspath(path).endswith(".pkl"):
        return read_plain_pickle(path)
    return [line.strip() for line in read_lines(path) if line.strip()]


_CLASSES: dict[str, Callable[[Options], View]] = {
    "HDFDataset": lambda options: View(HDFDataset(options.file("files"))),
    "LibriSpeechCorpus": speech.librispeech,
    "LmDataset": text.language_model,
    "MetaDataset": _meta,
    "OggZipDataset": speech.ogg_zip,
    "TranslationDataset": text.translation,
}
