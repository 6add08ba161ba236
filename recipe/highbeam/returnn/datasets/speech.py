"""`OggZipDataset` and `LibriSpeechCorpus`, with the features of RETURNN's `ExtractAudioFeatures`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from highbeam.data.audio import audio_extent
from highbeam.data.corpus import Utterance
from highbeam.data.front_end import PER_UTTERANCE, AudioFrontEnd, Statistic
from highbeam.data.readers import ReadOptions, open_corpus
from highbeam.data.readers.ogg_zip import timed_utterances
from highbeam.data.recordings import RecordingsDataset
from highbeam.data.settings import AudioFeatures
from highbeam.errors import HighbeamError, suggest
from highbeam.files import read_lines
from highbeam.returnn.datasets.options import Options
from highbeam.returnn.datasets.view import Curriculum, View
from highbeam.returnn.datasets.vocabularies import Encoder, make_encoder

_LIBRISPEECH_RATE = 16000
_LIBRISPEECH_ID = "%(subdir)s-%(speaker)i-%(chapter)i-%(seq)04i"
_BAND = {"fmin": "low_frequency", "fmax": "high_frequency", "center": "center"}
# For each of RETURNN's features: our settings, and our names for its `feature_options`.
_FEATURES: dict[str, tuple[dict[str, Any], dict[str, str]]] = {
    "mfcc": ({"kind": "mfcc", "mel_filters": 128, "energy": True}, {**_BAND, "n_mels": "mel_filters"}),
    "log_mel_filterbank": ({"kind": "log_mel", "floor": 1e-3}, {}),
    "log_log_mel_filterbank": ({"kind": "log_log_mel", "floor": 1e-3}, {}),
    "db_mel_filterbank": ({"kind": "db_mel"}, {**_BAND, "min_amp": "floor"}),
    "linear_spectrogram": ({"kind": "spectrogram"}, {"center": "center"}),
    "raw": ({"kind": "raw"}, {}),
}


def audio_front_end(options: Options) -> AudioFrontEnd | None:
    """The front end for a dataset's `audio` option."""
    if options.get("audio") is None:
        return None
    audio = Options(f"{options.owner}'s audio", options.get("audio"))
    name = audio.get("features", "mfcc")
    if name not in _FEATURES:
        raise HighbeamError(f"{audio.owner}: the features {name!r} are not supported. {suggest(name, _FEATURES)}")
    settings, names = _FEATURES[name]
    given = Options(f"{audio.owner} feature_options", audio.get("feature_options", None) or {})
    settings = settings | {
        ours: value for theirs, ours in names.items() if (value := given.get(theirs, None)) is not None
    }
    given.finish()
    features = AudioFeatures(
        size=audio.get("num_feature_filters", None) or (1 if name == "raw" else 40),
        sample_rate=audio.get("sample_rate", None),
        resample=False,
        window=audio.get("window_len", 0.025),
        step=audio.get("step_len", 0.010),
        preemphasis=audio.get("preemphasis", None) or 0.0,
        peak_normalization=audio.get("peak_normalization", True),
        deltas=int(audio.get("with_delta", 0)),
        join_frames=audio.get("join_frames", None) or 1,
        **settings,
    )
    mean, deviation = _statistic(audio.get("norm_mean", None), 0.0), _statistic(audio.get("norm_std_dev", None), 1.0)
    audio.finish(random_permute=False, pre_process=None, post_process=None, num_channels=None)
    return AudioFrontEnd(features, mean, deviation)


def decoding_front_end(options: Options) -> AudioFrontEnd | None:
    """As `audio_front_end`, but it brings a user's recordings to the rate of the training data."""
    front_end = audio_front_end(options)
    if front_end is None:
        return None
    rate = front_end.features.sample_rate
    if rate is None and options.owner == "LibriSpeechCorpus":
        rate = _LIBRISPEECH_RATE
    elif rate is None:
        try:
            rate = audio_extent(_ogg_zip_entries(options)[0][0])[1]
        except HighbeamError as error:
            raise HighbeamError(f"The audio's rate is unknown: add 'sample_rate' to 'audio', or fix: {error}") from None
    return replace(front_end, features=replace(front_end.features, sample_rate=rate, resample=True))


def target_encoder(options: Options) -> Encoder | None:
    targets = options.get("targets", None)
    if isinstance(targets, Mapping):
        return make_encoder(targets)
    if options.owner == "LibriSpeechCorpus":
        for name, kind in (("bpe", "BytePairEncoding"), ("chars", "CharacterTargets")):
            if options.get(name, None) is not None and targets in (None, name):
                return make_encoder(options.get(name), kind)
    if targets is not None:
        raise HighbeamError(f"{options.owner}: 'targets' must be a dict of vocabulary options, not {targets!r}.")
    return None


def ogg_zip(options: Options) -> View:
    entries = _ogg_zip_entries(options)
    if segment_file := options.file("segment_file", None):
        wanted = set(read_lines(segment_file))
        entries = [entry for entry in entries if entry[0].id in wanted]
    entries = _random_subset(entries, options, seed=options.get("fixed_random_subset_seed", 42))
    sizes = {utterance.id: int(duration * 100) for utterance, duration in entries}
    curriculum = Curriculum(options.get("epoch_wise_filter", None) or {}, sizes)
    options.ignore("content_name", "resolve_symlink_for_name", "zip_audio_files_have_name_as_prefix")  # all detected
    utterances = _rewritten([utterance for utterance, _ in entries], options, "targets_post_process")
    return View(RecordingsDataset(utterances, audio_front_end(options), target_encoder(options)), None, curriculum)


def librispeech(options: Options) -> View:
    root, pattern = (
        Path(options.file("path")),
        options.get("prefix") + ("*.zip" if options.get("use_zip", False) else "*/"),
    )
    id_format = options.get("seq_tag_format", _LIBRISPEECH_ID)
    options.ignore("use_ogg")  # each utterance's audio file is found whatever its suffix
    entries = []
    for path in root.glob(pattern):
        for utterance in open_corpus(path, "librispeech"):
            speaker, chapter, number = map(int, utterance.id.split("-"))
            key = {"subdir": path.name.removesuffix(".zip"), "speaker": speaker, "chapter": chapter, "seq": number}
            entries.append((tuple(key.values()), utterance._replace(id=id_format % key)))
    if not entries:
        raise HighbeamError(f"LibriSpeechCorpus: there are no utterances in {root / pattern}.")
    entries = _random_subset(sorted(entries), options, seed=42)
    utterances = _rewritten([utterance for _, utterance in entries], options, "orth_post_process")
    subsets = {utterance.id: str(key[0]) for key, utterance in entries}
    sizes = {utterance.id: len(utterance.text) for utterance in utterances}
    curriculum = Curriculum(options.get("epoch_wise_filter", None) or {}, sizes, subsets.__getitem__)
    return View(RecordingsDataset(utterances, audio_front_end(options), target_encoder(options)), None, curriculum)


def _rewritten(utterances: list[Utterance], options: Options, name: str) -> list[Utterance]:
    rewrite = options.text_function(name)
    return [utterance._replace(text=rewrite(utterance.text)) for utterance in utterances]


def _ogg_zip_entries(options: Options) -> list[tuple[Utterance, float]]:
    given = options.file("path")
    paths = [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]
    indices = {path.name.removesuffix(".txt.gz"): path for path in paths if path.name.endswith(".txt.gz")}
    archives = [path for path in paths if not path.name.endswith(".txt.gz")]
    return [entry for path in archives for entry in timed_utterances(path, ReadOptions(), indices.get(path.stem))]


def _random_subset(entries: list[Any], options: Options, seed: int) -> list[Any]:
    size = options.get("fixed_random_subset", None)
    if not size:
        return entries
    order = np.random.RandomState(seed).permutation(len(entries))
    return [entries[index] for index in order[: int(len(entries) * size) if size < 1 else size]]


def _statistic(value: str | float | Sequence[float] | None, default: float) -> Statistic:
    if not isinstance(value, str | os.PathLike):
        return default if value is None else np.asarray(value, float).tolist()
    if value == "per_seq":
        return PER_UTTERANCE
    try:
        return np.loadtxt(value).tolist()
    except (OSError, ValueError) as error:
        raise HighbeamError(f"{value}: cannot be read as one number per feature ({error}).") from None
