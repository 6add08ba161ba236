"""`highbeam decode` on a user's own files."""

import numpy as np
import pytest
import soundfile

from highbeam.cli.main import main
from highbeam.data.front_end import AudioFrontEnd, TextFrontEnd
from highbeam.data.settings import AudioFeatures
from highbeam.data.vocabulary import Characters
from highbeam.decoding.transcripts import read_n_best
from highbeam.decoding.user_files import open_inputs
from highbeam.errors import HighbeamError
from tests.decoding import models

TEXT = TextFrontEnd(Characters(["</s>", "<unk>", "x", "y"]))
AUDIO = AudioFrontEnd(AudioFeatures(size=3, sample_rate=8000), mean=-5.0, deviation=3.0)


def record(path, seconds):
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, int(8000 * seconds)), 8000)
    return str(path)


def test_text_keeps_its_line_numbers_however_it_was_saved(tmp_path):
    (path := tmp_path / "words").write_bytes(b"\xef\xbb\xbfxy \r\n\r\nY\r\n\r\n")
    dataset = open_inputs([str(path)], TEXT, "data")
    assert dataset.ids == ["line-1", "line-2", "line-3"]
    assert [dataset[row]["data"].tolist() for row in range(3)] == [[2, 3], [], [3]]


def test_inputs_that_do_not_suit_the_model_are_named(tmp_path):
    (tmp_path / "again").mkdir()
    first, second = (record(folder / "take.wav", 0.1) for folder in (tmp_path, tmp_path / "again"))
    (text := tmp_path / "empty.txt").touch()
    for paths, front_end, message in [
        ([first], TEXT, "take.wav: is audio, but the model reads text"),
        ([str(text)], AUDIO, "empty.txt: the model reads audio"),
        ([str(text)], TEXT, "empty.txt: holds nothing to decode"),
        ([first, second], AUDIO, "2 inputs have the id 'take'"),
        ([first], None, "no front end"),
        (["missing.wav"], AUDIO, "missing.wav: No such file"),
    ]:
        with pytest.raises(HighbeamError, match=message):
            open_inputs(paths, front_end, "data")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "beam-sise=3"], "Did you mean 'beam_size'"),
        (["--n-best", "2"], "--n-best needs --jsonl"),
        (["-o", "in.txt"], "is an input"),
        ([], "not a model directory"),
    ],
)
def test_a_mistake_is_one_line(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["decode", "nowhere", "in.txt", *arguments])


def decoded(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["decode", *map(str, arguments)])
    assert not stop.value.code
    return [line.split("\t") for line in capsys.readouterr().out.splitlines()]


def test_text_is_decoded(tmp_path, capsys):
    extern_data = {"data": {"dim": 4, "sparse": True}, **models.CLASSES}
    path, model = models.save(tmp_path / "model", models.attention(), extern_data, front_end=TEXT)
    (words := tmp_path / "words.txt").write_text("xyx\n\ny\n")
    lines = decoded(capsys, path, words, "--beam-size", 3, "--n-best", 2, "--jsonl", tmp_path / "n-best.jsonl")
    first, last = (models.VOCABULARY.decode(beam[0].labels) for beam in model.search({"data": [[2, 3, 2], [3]]}, 3))
    assert lines == [["line-1", first], ["line-2", ""], ["line-3", last]]
    assert [len(each.hypotheses) for each in read_n_best(tmp_path / "n-best.jsonl")] == [2, 1, 2]


def test_recordings_are_decoded_with_word_times(tmp_path, capsys):
    network = {"encoder": models.linear("data", 3, "tanh"), "output": models.CTC["ctc"]}
    path, model = models.save(tmp_path / "model", network, front_end=AUDIO, seed=1)
    files = [record(tmp_path / f"{name}.wav", seconds) for name, seconds in {"b": 0.3, "none": 0, "a": 0.2}.items()]
    lines = decoded(capsys, path, *files, "--ctm", tmp_path / "words.ctm")

    steps = model.forward({"data": [AUDIO.from_input(files[0])]})["output"][0].argmax(1)
    starts = [(frame, label) for frame, label in enumerate(steps) if label % 4 and label not in steps[:frame][-1:]]
    assert starts
    assert [name for name, _ in lines] == ["b", "none", "a"]
    assert lines[:2] == [["b", models.VOCABULARY.decode([label for _, label in starts])], ["none", ""]]
    rows = [line.split() for line in (tmp_path / "words.ctm").read_text().splitlines()]
    assert [row[4] for row in rows if row[0] == "b"] == lines[0][1].split()
    assert [float(row[2]) for row in rows if row[0] == "b"][:1] == [starts[0][0] / 100]
