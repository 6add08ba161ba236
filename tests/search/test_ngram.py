import gzip
import math
import re

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from highbeam.errors import HighbeamError
from highbeam.search import (
    LabelLm,
    NgramModel,
    SearchOptions,
    WordLm,
    build_lexicon,
    ctc_prefix_search,
    hypotheses,
    read_arpa,
    score_labels,
)
from tests.search.alignments import ctc_sums, posteriors
from tests.search.toy import assert_ranked_like, compiled, sequences

SMALL = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.5\ta\t-0.25
-0.75\tb\u00a0c

\\2-grams:
-0.2\t<s> a\t-0.1
-0.3\ta </s>

\\3-grams:
-0.05\t<s> a a

\\end\\
"""


def random_table(seed, words, order, density=0.5):
    """{n-gram: (log10 probability, back-off)}. As after pruning, an n-gram's suffix may be missing."""
    random = np.random.default_rng(seed)
    ngrams = level = [(word,) for word in ["<s>", "</s>", *words]]
    for _ in range(order - 1):
        level = [(*old, word) for old in level for word in ["</s>", *words] if random.random() < density]
        ngrams = ngrams + level
    random.shuffle(ngrams)
    return {ngram: (-3 * random.random(), random.normal() * (len(ngram) < order)) for ngram in ngrams}


def as_model(table, folder):
    orders = range(1, max(map(len, table)) + 1)
    lines = ["\\data\\", *(f"ngram {n}={sum(len(ngram) == n for ngram in table)}" for n in orders)]
    for n in orders:
        lines += [f"\\{n}-grams:", *(f"{p}\t{' '.join(g)}\t{b or ''}" for g, (p, b) in table.items() if len(g) == n)]
    (folder / "lm.arpa").write_text("\n".join([*lines, "\\end\\"]))
    return read_arpa(folder / "lm.arpa")


def backed_off(table, history, word):
    if (*history, word) in table:
        return table[(*history, word)][0] * math.log(10)
    return table.get(history, (0, 0))[1] * math.log(10) + backed_off(table, history[1:], word) if history else -math.inf


def sentence_score(table, words):
    words = ["<s>", *(word if (word,) in table else "<unk>" for word in words), "</s>"]
    return sum(backed_off(table, tuple(words[:index]), words[index]) for index in range(1, len(words)))


def scores_of(make_lm, arrays, sentences):
    """Each sentence's score with its end label 0, from a compiled program that takes the model as arguments."""
    longest = max(map(len, sentences)) + 1
    labels = np.array([[each + [0] * (longest - len(each)) for each in sentences]], np.int32)
    lengths = np.array([[len(each) + 1 for each in sentences]], np.int32)
    program = compiled(lambda arrays, labels, lengths: score_labels(make_lm(*arrays), lengths, labels, lengths))
    return program(arrays, labels, lengths)[0].sum(1)


@pytest.mark.parametrize(
    ("order", "word_count", "unknown"), [(1, 3, []), (4, 3, ["<unk>"]), pytest.param(2, 70, [], marks=pytest.mark.slow)]
)
def test_label_lm_follows_the_back_off_formula(tmp_path, order, word_count, unknown):
    words = [f"w{number}" for number in range(word_count)]
    table, labels = random_table(order, words + unknown, order), ["<end>", "rare", *words]
    model = as_model(table, tmp_path)
    sentences = [list(np.random.default_rng(seed).integers(1, len(labels), seed % 7)) for seed in range(300)]
    expected = [sentence_score(table, [labels[label] for label in each]) for each in sentences]
    np.testing.assert_allclose(
        scores_of(LabelLm, (model.ngrams, model.label_words(labels)), sentences), expected, atol=1e-4
    )


def word_score(table, lexicon, words, penalty, reward):
    unknown = sum(word not in lexicon for word in words)
    known = [word if word in lexicon else "<unk>" for word in words]
    return sentence_score(table, known) - (penalty * unknown if unknown else 0) + reward * len(words)


# Labels 1 to 3 as text, how they divide words, and a lexicon's spellings.
UNITS = {
    "characters": (["a", "b", " "], {"separators": [3]}, [[1], [1, 2], [1, 2, 2], [2, 1]]),
    "first pieces": ([" a", " b", "c"], {"first_labels": [1, 2]}, [[1], [1, 3], [2, 3, 3]]),
    "last pieces": (["a", "b ", "c "], {"last_labels": [2, 3]}, [[2], [1, 2], [1, 1, 3]]),
}


@pytest.mark.parametrize(
    ("units", "penalty"),
    [
        ("characters", 2.0),
        pytest.param("first pieces", None, marks=pytest.mark.slow),
        pytest.param("last pieces", 3.0, marks=pytest.mark.slow),
    ],
)
def test_word_lm_scores_sum_to_the_sentence_score(tmp_path, units, penalty):
    texts, boundaries, spellings = UNITS[units]

    def words_of(labels):
        return "".join(texts[label - 1] for label in labels).split()

    spelled = {words_of(labels)[0]: labels for labels in spellings}
    table = random_table(0, [*list(spelled)[1:], "<unk>", "unspelled"], 3)
    model = as_model(table, tmp_path)
    arrays = (model.ngrams, build_lexicon(model, spelled.items(), 4, **boundaries))
    sentences = sequences([1, 2, 3], range(6))
    found = scores_of(lambda *arrays: WordLm(*arrays, unknown_penalty=penalty, word_reward=0.5), arrays, sentences)
    expected = [word_score(table, spelled, words_of(each), penalty or math.inf, 0.5) for each in sentences]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.slow
def test_ctc_search_with_a_word_lm_equals_enumeration(tmp_path):
    spelled = {"a": [1], "ab": [1, 2], "ba": [2, 1]}
    table, log_probs = random_table(1, spelled, 2), posteriors(0, [4, 3], 4)
    model = as_model(table, tmp_path)
    arrays = (model.ngrams, build_lexicon(model, spelled.items(), 4, separators=[3]))
    program = compiled(lambda x, arrays: ctc_prefix_search(x, SearchOptions.with_blank(64, 0), lm=WordLm(*arrays)))
    for row, found in enumerate(hypotheses(program(log_probs, arrays))):
        expected = {
            labels: score + sentence_score(table, "".join("_ab "[label] for label in labels).split())
            for labels, score in ctc_sums(log_probs, row, 0).items()
        }
        assert_ranked_like(found, {labels: score for labels, score in expected.items() if score > -math.inf})


def test_a_real_model_follows_the_back_off_formula(shared):
    path = shared / "data/formats/arpa/turtle.lm"
    entries = re.findall(r"^(-[\d.]+)\s+(\D+?)\s*(-?[\d.]+)?\s*$", path.read_text(), re.MULTILINE)
    table = {tuple(words.split()): (float(p), float(backoff or 0)) for p, words, backoff in entries}
    model, sentence = read_arpa(path), ["<s>", "GO", "FORWARD", "TEN", "METERS"]
    ngrams = tf.nest.map_structure(tf.constant, model.ngrams)
    contexts = ngrams.start[None, None]
    for index, word in enumerate(model.word_ids(sentence[1:]), 1):
        expected = [backed_off(table, tuple(sentence[:index]), each) for each in model.words]
        np.testing.assert_allclose(ngrams.distribution(contexts)[0, 0], expected, atol=1e-4)
        _, contexts = ngrams.follow(contexts, tf.constant([[word]]))


def read_text(folder, text, name="lm.arpa"):
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return read_arpa(folder / name)


def assert_same(model, other):
    assert model.words == other.words
    tf.nest.map_structure(np.testing.assert_array_equal, model.ngrams, other.ngrams)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        "A title\n\n" + SMALL,
        SMALL.replace("\t", "  "),
        SMALL.replace("\n", " \n\n"),
    ],
    ids=["windows", "title", "spaces", "empty lines"],
)
def test_other_ways_to_save_a_file_read_the_same(tmp_path, text):
    model = read_text(tmp_path, text, "lm.gz")
    assert model.words[3:] == ["a", "b\u00a0c"]
    assert_same(model, read_text(tmp_path, SMALL))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "has no line \\data\\"),
        ("ngram 2=2", "ngram 2=3", "announces 3 2-grams, but it lists 2"),
        ("ngram 2=2", "ngram 4=2", "line 3: expected 'ngram 2=COUNT'"),
        ("ngram 2=2", "ngram 2=3000000000", "line 3: the limits are"),
        ("\\end\\", "", "The file is cut short"),
        ("\\2-grams:", "\\5-grams:", "line 12: expected \\2-grams:"),
        ("-0.3\ta </s>", "-0,3\ta </s>", "line 14: a score in"),
        ("-0.3\ta </s>", "nan\ta </s>", "line 14: its log probability must be at most 0"),
        ("-0.3\ta </s>", "-0.3\ta", "line 14: a 2-gram needs 3 or 4 fields, not 2"),
        ("-0.3\ta </s>", "-0.3\ta z", "line 14: 'z' is not among the 1-grams"),
        ("-0.3\ta </s>", "-0.3\t<s> a", "line 14: this n-gram is listed twice"),
        ("<s> a a", "a a a", "line 17: this n-gram without its last word is not in the model"),
        ("</s>", "end", "has no 1-gram </s>"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, old, new, message):
    with pytest.raises(HighbeamError, match=f"lm.arpa.*{re.escape(message)}"):
        read_text(tmp_path, SMALL.replace(old, new))


def test_a_saved_model_loads_unless_it_is_newer(tmp_path):
    model, path = read_text(tmp_path, SMALL), tmp_path / "lm.ngrams"
    model.save(path)
    assert_same(NgramModel.load(path), model)
    save_file({}, path, {"format": "highbeam-ngrams", "version": "2"})
    with pytest.raises(HighbeamError, match="version 2 needs a newer highbeam"):
        NgramModel.load(path)
    with pytest.raises(HighbeamError, match="cannot be read as a saved n-gram model"):
        NgramModel.load(tmp_path / "lm.arpa")


@pytest.mark.parametrize(
    ("spellings", "message"),
    [
        ([("A", [1]), ("B", [2])], "lacks 2 of 2 words"),
        ([("a", [1]), ("b", [1])], "spells 'a' and 'b' alike"),
        ([("a", [1, 3, 1])], "holds a word boundary"),
        ([("a", [4])], "labels are 0 to 3"),
        ([], "has no words"),
    ],
)
def test_a_bad_lexicon_is_refused(tmp_path, spellings, message):
    with pytest.raises(HighbeamError, match=message):
        build_lexicon(read_text(tmp_path, SMALL), spellings, 4, separators=[3])
