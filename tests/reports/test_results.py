"""The collector and its two jobs, in a job graph."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

from highbeam.data.corpus import Utterance, write_corpus
from highbeam.errors import HighbeamError
from highbeam.scoring.options import ScoringOptions
from highbeam_jobs.scoring import ScoreJob
from highbeam_jobs.training import TrainJob
from highbeam_setups.results import Results
from highbeam_sis.api import tk
from highbeam_sis.in_process import experiment

LEXICON = [
    Utterance("either", "IY DH ER", alternatives=("AY DH ER",)),
    Utterance("cat", "K AE T"),
    Utterance("often", "AO F AH N", alternatives=("AO F T AH N",)),
    Utterance("dog", "D AO G"),
]
HEARD = "either\tAY DH ER\ncat\tK AH T\noften\tAA F T AH N\ndog\tD AO G\n"


@pytest.fixture
def folder(tmp_path):
    write_corpus(tmp_path / "test.jsonl", LEXICON)
    (tmp_path / "heard.txt").write_text(HEARD)
    with experiment(tmp_path):
        yield tmp_path


def read_table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_g2p_is_scored_against_the_closest_pronunciation(folder):
    score = ScoreJob.for_g2p("test.jsonl", "heard.txt")
    results = Results("g2p")
    results.add(score, system="lstm", corpus="test", search="beam 12", epoch=3)
    job = results.register()
    tk.run(job)

    assert score.out_values["PER"].get() == pytest.approx(100 * 2 / 14)
    assert score.out_values["WER"].get() == 50
    per, wer = read_table(job.out_files["csv"].get_path())
    assert ",".join(per) == "system,epoch,corpus,search,metric,value,ci_low,ci_high,status,job"
    assert list(per.values())[:6] == ["lstm", "3", "test", "beam 12", "PER", "14.2857"]
    assert (wer["metric"], wer["status"]) == ("WER", "finished")
    assert float(wer["ci_low"]) < float(wer["value"]) == 50 < float(wer["ci_high"])
    assert (folder / "work" / wer["job"] / "output" / "score.json").exists()


def test_a_row_leads_back_to_its_training(folder):
    training, results = TrainJob(tk.Path("config.py"), num_epochs=5), Results("x")
    score = ScoreJob("test.jsonl", "heard.txt")
    results.add(score, system="a", corpus="test", training=training)
    results.add(score, system="a", corpus="test", training=training, epoch=2)
    for row, epoch in zip(results.register().rows, (5, 2), strict=True):
        origins = dict(row.origins)
        assert (row.epoch, row.training_scores) == (epoch, training.out_scores)
        assert (origins["config"], origins["checkpoint"]) == (training.config, training.out_checkpoints[epoch])


def test_the_hash_follows_what_is_scored_and_nothing_else(folder):
    first = ScoreJob("test.jsonl", "heard.txt").job_id()
    (folder / "copy.txt").write_text(HEARD)
    assert ScoreJob(tk.Path("test.jsonl"), "copy.txt", ["WER"], ScoringOptions()).job_id() == first
    assert ScoreJob("test.jsonl", "heard.txt", options=ScoringOptions(costs="uniform")).job_id() != first
    (folder / "heard.txt").write_text(HEARD.replace("K AH T", "K AE T"))
    assert ScoreJob("test.jsonl", "heard.txt").job_id() != first


def test_hashes_stay_as_they_are(folder):
    score = ScoreJob.for_g2p(tk.Path("a", hash_overwrite="reference"), tk.Path("b", hash_overwrite="hypotheses"))
    assert score.job_id() == "highbeam_jobs/scoring/ScoreJob.Ua8I8cIIto3K"


@pytest.mark.parametrize(
    ("second", "message"),
    [({"system": "a"}, "Two results have system 'a'"), ({"system": "b", "baseline": True}, "two baselines")],
)
def test_rows_that_clash_are_refused(folder, second, message):
    score, results = ScoreJob("test.jsonl", "heard.txt"), Results("x")
    results.add(score, system="a", corpus="test", baseline=True)
    with pytest.raises(HighbeamError, match=message):
        results.add(score, corpus="test", **second)


def test_a_row_added_too_late_is_not_lost_in_silence(folder):
    score, results = ScoreJob("test.jsonl", "heard.txt"), Results("x")
    results.add(score, system="a", corpus="test")
    results.register()
    with pytest.raises(HighbeamError, match="registered already"):
        results.add(score, system="b", corpus="test")


def test_building_the_graph_imports_nothing_heavy():
    code = "import sys, highbeam_setups.results; print(*sorted(sys.modules))"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "matplotlib", "jinja2", "sacrebleu", "tensorflow"} & set(imported)
