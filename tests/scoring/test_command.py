"""`highbeam score` on files as users have them."""

import gzip
import subprocess
import sys

import pytest

from tests.scoring.helpers import run_score, score_json

KALDI = "ann_1 the cat sat\nann_2 a dog\nbob_1 hello there\n"
HEARD = "bob_1\t\nann_1\tthe cat sit\nann_2\ta big dog\n"
STM = "rec A ann 0 1.9 the cat sat\nrec A ann 2 4.0 a dog\nrec B bob 0 2 <O> hello there\n"
WORDS = {0: "the", 1: "cat", 1.5: "sit", 2: "a", 2.5: "big", 3: "dog"}
CTM = "".join(f"rec A {start} 0.2 {word} 0.9\n" for start, word in WORDS.items())
CORPUS = """{"format": "highbeam-corpus", "version": 1}
{"id": "ann_1", "text": "no cat", "alternatives": ["the cat sat"]}
{"id": "ann_2", "text": "a dog"}
{"id": "bob_1", "text": "hello there"}
"""
SEGMENTS = "".join(f'<segment name="{line[:5]}"><orth>{line[5:]}</orth></segment>' for line in KALDI.splitlines())
BLISS = f'<corpus name="c"><recording name="r" audio="r.wav">{SEGMENTS}</recording></corpus>'
PLAIN = "the cat sat\na dog\nhello there\n"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(reference, hypothesis, names=("ref", "hyp")):
        for name, text in zip(names, (reference, hypothesis), strict=True):
            (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return names

    return write


@pytest.mark.parametrize(
    "given",
    [
        (KALDI, HEARD),
        (KALDI, HEARD.replace("\t", " "), ("text.gz", "hyp.txt")),
        ("\ufeff" + KALDI.replace("\n", " \r\n\r\n"), "id\ttext\n" + HEARD.replace("\t\n", "\n")),
        (CORPUS, HEARD),
        (BLISS, "c/r/" + HEARD.replace("\n", "\nc/r/", 2), ("corpus.xml.gz", "hyp")),
        (";; a remark\nTHE { CAT / DOG } SAT (ANN_1)\na { uh / @ } dog (ann_2)\nhello;tag there (bob_1)\n", HEARD),
        (KALDI, "{\n'ann_1': [(-2.0, 'x'), (-1.0, 'the cat sit')],\n'ann_2': 'a big dog',\n'bob_1': '',\n}\n"),
        (STM, CTM + "rec b 0 0 @\n", ("ref.stm", "hyp.ctm")),
        (STM, CTM + "rec b 0 0 @\n"),
        (
            "".join(STM.splitlines(True)[::-1]),
            "rec b 0 0 @\n" + "".join(CTM.splitlines(True)[::-1]),
            ("r.stm", "h.ctm"),
        ),
        (PLAIN, "the cat sit\na big dog\n\n"),
        (PLAIN, "in.txt:1\tthe cat sit\nin.txt:2\ta big dog\nin.txt:3\t\n"),
        ("sat\tthe cat sat\ndog\ta dog\nhi\thello there\n", "hi\ndog a big dog\nsat the cat sit\n"),
    ],
)
def test_every_format_gives_the_same_counts(capsys, files, given):
    found = score_json(capsys, *files(*given))
    assert [found[key] for key in ("words", "substitutions", "deletions", "insertions")] == [7, 1, 2, 1]
    assert found["wer"] == pytest.approx(100 * 4 / 7)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((KALDI, HEARD.replace("bob_1\t\n", "")), "1 id of ref is missing from hyp: 'bob_1' (line 3)."),
        ((KALDI, HEARD + "eve_1\thi\n"), "1 id of hyp is not in ref: 'eve_1' (line 4)."),
        ((KALDI, HEARD + "ann_1\thi\n"), "hyp, line 4: the id 'ann_1' is repeated from line 2."),
        ((KALDI + "ann_2 x\n", HEARD), "ref, line 4: the id 'ann_2' is repeated from line 2."),
        ((KALDI, "{\n'ann_1': 'a',\n'ann_1': 'b',\n}"), "hyp, line 3: the id 'ann_1' is repeated"),
        ((KALDI, "{\n'ann_1': print('x'),\n}"), "hyp, line 2: expected a text"),
        ((KALDI, "{\n'ann_1': 'a',\n"), "hyp: not a complete dict"),
        ((KALDI, ""), "3 ids of ref are missing from hyp"),
        ((KALDI, PLAIN), "The files share no id"),
        ((PLAIN, HEARD), "The files share no id"),
        ((PLAIN, "the cat\n"), "ref has 3 lines and hyp has 1"),
        (("", ""), "ref: holds no utterances"),
        (("x a b\ny c d\n", "y c d\nx a b\n"), "cannot tell whether each line starts with an id"),
        (("1 2 3\n4 5\n", "1 2 3\n4 6\n"), "cannot tell whether each line starts with an id"),
        (("3 cats sat\n", "3 cats sit\n"), "cannot tell whether each line starts with an id"),
        (("utt1,a b\nutt2,c\n", "utt1,a x\nutt2,c\n"), "ref: looks like CSV"),
        ((KALDI, HEARD.replace("sit", "sit\t-0.5")), "hyp, line 2: has more columns"),
        (("Test set\na (s_1)\nb (s_2)\n", "a (s_1)\nb (s_2)\n"), "ref, line 1: a trn line must end with its id"),
        (("{ a / b (s_1)\n", "a (s_1)\n"), "ref, line 1: an alternation lacks its '}'"),
        (("a } (s_1)\n", "a (s_1)\n"), "ref, line 1: a '}' closes no alternation"),
        (("{ " * 21 + "a" + " }" * 21 + " (s_1)\n", "a (s_1)\n"), "nested more than 20 deep"),
        ((STM, CTM, ("r.stm", "h.ctm")), "h.ctm: has no line for recording 'rec', channel 'b' (r.stm, line 3)"),
        ((STM, CTM + "other A 0 1 x\n", ("r.stm", "h.ctm")), "h.ctm, line 7: recording 'other', channel 'a' is not in"),
        ((STM, "rec A 0,5 1 x\n", ("r.stm", "h.ctm")), "h.ctm, line 1: expected a time in seconds"),
        ((STM, "rec A 0 1 new york 0.9\n", ("r.stm", "h.ctm")), "h.ctm, line 1: expected 'recording channel"),
        ((STM, "rec A * * <ALT>\n", ("r.stm", "h.ctm")), "<ALT> comes outside an alternation"),
        ((STM + STM, CTM + "rec b 0 0 @\n", ("r.stm", "h.ctm")), "is repeated from line 1"),
        ((STM, HEARD, ("r.stm", "hyp")), "An STM reference goes with a CTM hypothesis"),
    ],
)
def test_bad_input_is_named(capsys, files, given, message):
    assert message in run_score(capsys, *files(*given))


def test_the_format_can_be_given(capsys, files):
    names = files("1 2 3\n4 5\n", "1 2 3\n4 6\n")
    assert score_json(capsys, *names, "--format", "plain")["words"] == 5
    assert score_json(capsys, *names, "--format", "kaldi")["words"] == 3
    assert "Did you mean 'kaldi'?" in run_score(capsys, *names, "--format", "kalde")


def test_speakers_come_from_ids_a_pattern_or_a_list(capsys, files, tmp_path):
    def rates(*options):
        speakers = score_json(capsys, *files(KALDI, HEARD), *options)["metrics"]["wer"]["speakers"]
        return {name: (found["errors"], found["words"], round(found["value"])) for name, found in speakers.items()}

    (tmp_path / "utt2spk").write_text("ann_1 x\nann_2 y\nbob_1 y\n")
    assert rates() == {"ann": (2, 5, 40), "bob": (2, 2, 100)}
    assert rates("--speaker-pattern", r"\d$") == {"1": (3, 5, 60), "2": (1, 2, 50)}
    assert rates("--utt2spk", "utt2spk") == {"x": (1, 3, 33), "y": (3, 4, 75)}


def test_the_text_output(capsys, files):
    printed = run_score(
        capsys, *files(KALDI, HEARD), "-m", "wer,ser", "--baseline", "ref", "--speakers", "--confusions", "--alignments"
    )
    assert "ann_2\nref: a *   dog\nhyp: a big dog\n       I\n" in printed
    assert "sat         sit             1" in printed
    assert "bob              1      2              0          2           0  100.00  100.00" in printed
    assert "WER 57.14 (95% interval 33.33 to 100.00)\n    +57.14 " in printed
    assert "3 of 3 sequences wrong" in printed
    assert "3 utterances, matched by id (kaldi against tsv)" in printed


def test_scoring_imports_nothing_heavy(files):
    command = [sys.executable, "-X", "importtime", "-m", "highbeam", "score", *files(KALDI, HEARD)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("WER 57.14")
    assert not [name for name in ("tensorflow", "pandas", "sacrebleu", "h5py") if name in done.stderr]
