"""What `highbeam import` accepts and refuses of a Hugging Face folder."""

import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from highbeam.errors import HighbeamError
from highbeam.importers import import_model
from highbeam.importers.huggingface import check_can_be_trained
from tests.importers.huggingface_models import CONTROLS, LABEL, save_t5, save_whisper, torch


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    save_whisper(folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "source")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_shards_in_bfloat16_give_the_rounded_weights(saved, tmp_path):
    save_whisper(tmp_path, dtype=torch.bfloat16, max_shard_size="8KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    exact, rounded = import_model(saved, tmp_path / "a").weights(), import_model(tmp_path, tmp_path / "b").weights()
    for path, array in exact.items():
        np.testing.assert_array_equal(rounded[path], torch.tensor(array).bfloat16().float())


def test_gpt2_files_stand_in_for_tokenizer_json(saved, folder, tmp_path):
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    (folder / "added_tokens.json").write_text(json.dumps({f"<|{name}|>": LABEL[name] for name in sorted(CONTROLS)}))
    whole = import_model(saved, tmp_path / "a").target_vocabulary
    pieced = import_model(folder, tmp_path / "b").target_vocabulary
    assert pieced.labels == whole.labels
    assert pieced.encode("Grüß dich") == whole.encode("Grüß dich")


def test_targets_start_with_the_prompt_and_text_stays_text(saved, tmp_path):
    directory = import_model(saved, tmp_path / "m", language="zh", task="translate")
    vocabulary, text = directory.target_vocabulary, "你好 <|endoftext|> <|de|>"
    labels = vocabulary.encode(text)
    assert labels[:3] == [LABEL["zh"], LABEL["translate"], LABEL["notimestamps"]]
    assert max(labels[3:]) < LABEL["endoftext"]
    assert vocabulary.decode([*labels, LABEL["endoftext"]]) == text
    check_can_be_trained(directory)


def test_an_english_model_has_no_language_in_its_prompt(tmp_path):
    save_whisper(tmp_path, multilingual=False)
    directory = import_model(tmp_path, tmp_path / "m", language="en")
    assert list(directory.config()["search_options"]["prefix"]) == [LABEL["notimestamps"]]
    with pytest.raises(HighbeamError, match="no language 'de'"):
        import_model(tmp_path, tmp_path / "other", language="de")


def test_training_needs_a_named_language(saved, tmp_path):
    with pytest.raises(HighbeamError, match="Name it when importing"):
        check_can_be_trained(import_model(saved, tmp_path / "m"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "german"}, "codes are: en, de, fr, zh"),
        ({"task": "translation"}, "Did you mean 'translate'"),
        ({"chunk": 2.0}, "from 0.02 to 1 s"),
        ({"blank_label": 0}, "takes no option blank_label"),
    ],
)
def test_bad_options_are_refused(saved, tmp_path, options, message):
    with pytest.raises(HighbeamError, match=message):
        import_model(saved, tmp_path / "m", **options)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "Pickled weights"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs"), "cannot be read as safetensors"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda f: (f / "tokenizer.json").write_text("{"), "tokenizer is damaged"),
        (lambda f: (f / "config.json").write_text("{"), "config.json: not a JSON object"),
        (lambda f: edit(f / "config.json", model_type="bart"), "this bart model is none of"),
        (lambda f: edit(f / "config.json", decoder_layers=1), "no place for 24 of its weights"),
        (lambda f: edit(f / "config.json", encoder_layers=3), "lack 'model.encoder.layers.2"),
    ],
)
def test_damaged_folders_are_refused(folder, tmp_path, damage, message):
    damage(folder)
    with pytest.raises(HighbeamError, match=message):
        import_model(folder, tmp_path / "m")


def test_settings_that_search_does_not_apply_are_named(tmp_path, caplog):
    save_t5(tmp_path, gated=False)
    edit(tmp_path / "generation_config.json", no_repeat_ngram_size=3)
    import_model(tmp_path, tmp_path / "m")
    assert "no_repeat_ngram_size=3" in caplog.text
    with pytest.raises(HighbeamError, match="Did you mean 'echo'"):
        import_model(tmp_path, tmp_path / "other", task="eco")
