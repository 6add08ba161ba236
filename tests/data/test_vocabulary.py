import io
import random
import subprocess
from collections import Counter
from itertools import pairwise

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data.bpe import Merges, learn_codes
from highbeam.data.corpus import Utterance
from highbeam.data.front_end import TextFrontEnd, load_front_end
from highbeam.data.learn_vocabulary import learn_vocabulary, vocabulary_from_codes, vocabulary_from_sentencepiece
from highbeam.data.settings import Units
from highbeam.data.vocabulary import Words, load_vocabulary
from highbeam.errors import HighbeamError
from tests.data.helpers import peer_python, write


def sentences(count, seed=0):
    choose = random.Random(seed)
    return [" ".join("".join(choose.choices("aabcñ", k=choose.randint(1, 7))) for _ in range(5)) for _ in range(count)]


@pytest.fixture(scope="module", params=["characters", "bpe", "sentencepiece", "sentencepiece_bpe"])
def open_vocabulary(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "vocabulary.json"
    learn_vocabulary(sentences(100), Units(request.param, 40)).save(path)
    return load_vocabulary(path)


@given(text=st.text("abcñ \t"))
def test_new_words_over_the_alphabet_are_spelled_back(open_vocabulary, text):
    labels = open_vocabulary.encode(text)
    assert all(1 < label < open_vocabulary.size for label in labels)
    assert open_vocabulary.decode([*labels, 0]) == " ".join(text.split())


def test_an_unseen_character_is_unknown(open_vocabulary):
    assert open_vocabulary.labels[:2] == ["</s>", "<unk>"]
    assert open_vocabulary.encode("aZa").count(1) == 1


def test_words_go_by_frequency_and_text_cannot_end_a_sequence():
    texts = ["b a b </s>", "c b a"]
    assert learn_vocabulary(texts, Units("words")).labels == ["</s>", "<unk>", "b", "a", "c"]
    assert learn_vocabulary(texts, Units("words", min_count=2)).encode("a c </s>") == [3, 1, 1]
    assert learn_vocabulary(texts, Units("words", size=3)).labels == ["</s>", "<unk>", "b"]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(HighbeamError, match="'b' is not in the vocabulary"):
        Words(["</s>", "a"], unknown=None).encode("a b")
    with pytest.raises(HighbeamError, match="Label -1 is outside"):
        Words(["</s>", "<unk>"]).decode([-1])
    with pytest.raises(HighbeamError, match="Did you mean 'characters'"):
        Units("character")
    with pytest.raises(HighbeamError, match="no text"):
        learn_vocabulary([" "], Units("words"))
    with pytest.raises(HighbeamError, match="codes, line 2"):
        vocabulary_from_codes(write(tmp_path / "codes", "a b\na b c\n"), ["ab"])


@given(st.dictionaries(st.text("abc", min_size=1, max_size=8), st.integers(1, 5), min_size=1))
def test_each_merge_is_the_most_frequent_pair(words):
    codes = learn_codes(words, 10)
    for done in range(1, len(codes)):
        counts = Counter()
        for word, count in words.items():
            *inner, last = Merges(codes[:done]).split(word)
            for pair in pairwise([*(piece.removesuffix("@@") for piece in inner), last + "</w>"]):
                counts[pair] += count
        assert codes[done] == " ".join(max(counts, key=lambda pair: (counts[pair], pair)))


@pytest.mark.slow
def test_codes_and_pieces_equal_subword_nmts(tmp_path):
    python = peer_python("subword_nmt")

    def peer(tool, *arguments, text):
        call = [python, "-m", f"subword_nmt.{tool}", *arguments]
        return subprocess.run(call, input="\n".join(text), capture_output=True, text=True, check=True).stdout

    train, test = sentences(2000), sentences(200, seed=1)
    codes = write(tmp_path / "codes", peer("learn_bpe", "-s", "300", text=train))
    vocabulary = learn_vocabulary(train, Units("bpe", 300))
    assert vocabulary.codes == codes.read_text().splitlines()
    listed = write(tmp_path / "listed", "".join(f"{label} 9\n" for label in vocabulary.labels))
    expected = peer("apply_bpe", "-c", codes, "--vocabulary", listed, text=test).splitlines()
    assert [" ".join(vocabulary.split(text)) for text in test] == expected


def test_an_existing_sentencepiece_model_gets_the_end_label_first(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(100)), model_writer=model, vocab_size=30, minloglevel=2
    )
    (tmp_path / "model").write_bytes(model.getvalue())
    vocabulary = vocabulary_from_sentencepiece(tmp_path / "model")
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode("abc cab", out_type=str)
    assert vocabulary.labels[0] == "</s>"
    assert [vocabulary.labels[label] for label in vocabulary.encode("abc cab")] == pieces


def test_the_text_front_end_follows_the_case_of_training(tmp_path, caplog):
    learn_vocabulary(["ab"], Units("characters")).save(tmp_path / "lower.json")
    front_end = load_front_end(tmp_path / "lower.json")
    assert front_end.from_input("Ba").tolist() == [3, 2]
    assert not caplog.text
    assert front_end.from_input("a?").tolist() == [2, 1]
    assert "1 of the 2 symbols of 'a?'" in caplog.text

    TextFrontEnd(learn_vocabulary(["Aa"], Units("characters")), postfix=[0]).save(tmp_path / "mixed.json")
    assert load_front_end(tmp_path / "mixed.json")(Utterance("u", "", source="aA")).tolist() == [3, 2, 0]
