import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data.audio import check_audio, read_audio
from highbeam.data.corpus import Utterance
from highbeam.data.features import compute_features, frame_count
from highbeam.data.front_end import AudioFrontEnd, fit_front_end, load_front_end
from highbeam.data.settings import AudioFeatures
from highbeam.errors import HighbeamError
from tests.data.helpers import noise, pitch, tone, write, write_audio


def spoken(path, **fields):
    return Utterance("u", "", audio=str(path), **fields)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_any_format_rate_and_channel(tmp_path, suffix, rate):
    path = write_audio(tmp_path / f"a.{suffix}", np.stack([tone(1, rate, 400) / 2, tone(1, rate, 1000)], 1), rate)
    assert check_audio(spoken(path)) == (rate, rate)
    for fields, length, frequency in [({}, 16000, 1000), ({"channel": 0}, 16000, 400), ({"speed": 1.25}, 12800, 1250)]:
        samples, _ = read_audio(spoken(path, **fields), 16000)
        assert (len(samples), pitch(samples, 16000)) == (length, frequency)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_segment_is_that_stretch_of_the_whole(tmp_path, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", noise(3))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "inside")
    whole, _ = read_audio(spoken(path))
    for utterance in (spoken(path), spoken(tmp_path / "a.zip", member="inside")):
        np.testing.assert_allclose(
            read_audio(utterance._replace(start=1.25, end=2.0))[0], whole[20000:32000], atol=1e-6
        )
        np.testing.assert_allclose(read_audio(utterance._replace(start=2.9, end=3.1))[0], whole[46400:], atol=1e-6)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.98])
@pytest.mark.parametrize("read", [check_audio, read_audio])
def test_a_truncated_file_is_named(tmp_path, suffix, kept, read):
    path = tmp_path / f"a.{suffix}"
    write_audio(path, noise(3))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(HighbeamError, match=rf"a\.{suffix} \(utterance 'u'\)"):
        read(spoken(path))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sample_rate": 8000}, "the rate is 16000 Hz, but the corpus says 8000 Hz"),
        ({"channel": 1}, "no channel 1"),
        ({"start": 0.1, "end": 9.0}, "not within its 0.5 s"),
        ({"start": 0.3, "end": 0.2}, "not within"),
        ({"member": "x"}, "not a zip file"),
    ],
)
def test_a_mismatch_with_the_corpus_is_named(tmp_path, fields, message):
    with pytest.raises(HighbeamError, match=message):
        check_audio(spoken(write_audio(tmp_path / "a.wav"), **fields))


def test_other_bad_audio_is_named(tmp_path):
    with pytest.raises(HighbeamError, match="No such file"):
        read_audio(spoken(tmp_path / "none.wav"))
    with pytest.raises(HighbeamError, match="broken or not audio"):
        read_audio(spoken(write(tmp_path / "text.wav", "hello")))
    with pytest.raises(HighbeamError, match="the rate is 8000 Hz, but 16000 Hz is required"):
        AudioFrontEnd(AudioFeatures(resample=False)).from_input(write_audio(tmp_path / "a.wav", rate=8000))


def test_a_tone_lands_in_its_mel_band_with_its_power():
    settings = AudioFeatures(size=14, high_frequency=1000)  # below 1 kHz the scale is linear: a band every 66.7 Hz
    features = compute_features(tone(frequency=400), 16000, settings)
    assert features[10].argmax() == 5
    np.testing.assert_allclose(
        compute_features(2 * tone(frequency=400), 16000, settings)[10, 5] - features[10, 5], np.log(4), rtol=1e-4
    )
    # Parseval: a Hann window of n samples passes 3/32 * n^2 * amplitude^2 into the positive frequencies.
    assert np.exp(features[10]).sum() * 1000 / 15 == pytest.approx(3 / 32 * 400**2 * 0.25, rel=1e-3)


@given(
    samples=st.integers(1, 3000),
    kind=st.sampled_from(["log_mel", "mfcc", "db_mel", "log_log_mel"]),
    rate=st.sampled_from([8000, 22050]),
    center=st.booleans(),
    deltas=st.integers(0, 2),
    join=st.integers(1, 3),
)
def test_shapes_are_as_announced_and_silence_is_finite(samples, kind, rate, center, deltas, join):
    settings = AudioFeatures(kind, 13, rate, center=center, deltas=deltas, join_frames=join, peak_normalization=True)
    features = AudioFrontEnd(settings, "utterance", "utterance").from_samples(np.zeros(samples, np.float32), rate)
    assert features.shape == (frame_count(samples, rate, settings), settings.dim)
    assert features.dtype == np.float32
    assert np.isfinite(features).all()


def test_a_stored_front_end_normalises_its_training_data(tmp_path):
    utterances = [spoken(write_audio(tmp_path / f"{n}.wav", noise(n / 2, seed=n) / n)) for n in (1, 2, 3)]
    fit_front_end(AudioFeatures("mfcc", 13, deltas=1), utterances).save(tmp_path / "front-end.json")
    front_end = load_front_end(tmp_path / "front-end.json")
    frames = np.concatenate([front_end.from_input(utterance.audio) for utterance in utterances])
    np.testing.assert_allclose([frames.mean(0), frames.std(0) - 1], 0, atol=1e-4)
    faster = utterances[0]._replace(speed=1.1)
    assert front_end.length(faster) == len(front_end(faster)) < front_end.length(utterances[0])
