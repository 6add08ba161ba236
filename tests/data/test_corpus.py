import pytest
from hypothesis import given
from hypothesis import strategies as st

from highbeam.data.corpus import Utterance, count_utterances, read_corpus, stream_corpus, write_corpus
from highbeam.data.transform import perturb_speed, sample_corpus, split_corpus
from highbeam.errors import HighbeamError
from tests.data.helpers import write

HEADER = '{"format": "highbeam-corpus", "version": 1}\n'


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.jsonl.gz"])
@given(texts=st.lists(st.text(), max_size=5), start=st.none() | st.floats(0, 1e6))
def test_any_text_survives_a_round_trip(tmp_path_factory, name, texts, start):
    path = tmp_path_factory.mktemp("corpus") / name
    utterances = [
        Utterance(f"u{n}", text, (text,) * n, source=text, start=start, channel=0) for n, text in enumerate(texts)
    ]
    assert write_corpus(path, utterances) == count_utterances(path) == len(texts)
    assert read_corpus(path) == utterances
    assert list(stream_corpus(path, 1, 4, 2)) == utterances[1:4:2]


@pytest.mark.parametrize(
    ("ids", "message"), [("aba", "'a' occurs more than once"), (["a\tb"], "control"), ([""], "empty")]
)
def test_a_bad_id_leaves_no_file(tmp_path, ids, message):
    with pytest.raises(HighbeamError, match=message):
        write_corpus(tmp_path / "corpus.jsonl", [Utterance(name, "") for name in ids])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a highbeam corpus"),
        (HEADER.replace("1", "2"), "version 2"),
        (HEADER + '{"id": "a"}', "line 2: .*'text'"),
        (HEADER + '\n{"id": "a", "text": 5}', "line 3: .*'text'"),
        (HEADER + '{"id": "a", "text": "", "alternatives": [1]}', "line 2: .*'alternatives'"),
        (HEADER + '{"id": "a", "text": "", "speeker": "x"}', "Did you mean 'speaker'"),
        (HEADER + '{"id": "a", "text', "line 2"),
        (HEADER + "[" * 100_000, "line 2"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_named(tmp_path, content, message):
    with pytest.raises(HighbeamError, match=message):
        read_corpus(write(tmp_path / "corpus.jsonl", content))


def numbered(path, count):
    write_corpus(path, (Utterance(f"u{n}", "", speaker=f"s{n % 40}") for n in range(count)))
    return path


def test_a_split_keeps_speakers_apart_and_survives_growth(tmp_path):
    def split(count):
        paths = {part: tmp_path / f"{part}.jsonl" for part in ("train", "dev", "test")}
        split_corpus(numbered(tmp_path / "all.jsonl", count), paths, 0.2, 0.2, "speaker")
        return [read_corpus(path) for path in paths.values()]

    small, large = split(100), split(200)
    assert sum(map(len, large)) == 200
    assert sum(len({utterance.speaker for utterance in part}) for part in large) == 40
    assert all(set(before) < set(after) for before, after in zip(small, large, strict=True))


def test_a_split_with_an_empty_part_is_refused(tmp_path):
    with pytest.raises(HighbeamError, match="leaves test empty"):
        split_corpus(numbered(tmp_path / "all.jsonl", 2), {"test": tmp_path / "test.jsonl"}, 1e-6, 1e-6, "id")


def test_samples_are_nested_and_in_order(tmp_path):
    corpus = numbered(tmp_path / "all.jsonl", 100)
    few, more = ([int(utterance.id[1:]) for utterance in sample_corpus(corpus, size)] for size in (5, 20))
    assert (len(few), len(more)) == (5, 20)
    assert set(few) < set(more)
    assert more == sorted(more) != list(range(20))


def test_speed_perturbation_names_its_copies(tmp_path):
    copies = perturb_speed(numbered(tmp_path / "all.jsonl", 1), (0.9, 1.0))
    assert [(copy.id, copy.speed) for copy in copies] == [("sp0.9-u0", 0.9), ("u0", 1.0)]
