import csv
import os
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from highbeam.data.corpus import Utterance, write_corpus
from highbeam.data.hdf import HDFDataset, write_hdf
from highbeam.decoding import Search, searcher
from highbeam.decoding.ctc import read_log_prior
from highbeam.decoding.transcripts import read_n_best
from highbeam.errors import HighbeamError
from highbeam.reports.attention import read_attention
from highbeam_jobs.forward import ForwardJob, PriorJob
from highbeam_jobs.lm import CompileArpaJob, PerplexityJob
from highbeam_jobs.search import SearchJob, TuneSearchJob
from highbeam_setups.corpora import Data, Part
from highbeam_setups.recognition import Recognizer
from highbeam_setups.results import Results
from highbeam_sis.api import tk
from highbeam_sis.in_process import experiment
from tests.decoding import models

IDS = [f"utterance-{number}" for number in np.random.default_rng(0).permutation(11)]
FRAMES = [np.random.default_rng(seed).normal(size=(3 + seed % 3, 3)).astype(np.float32) for seed in range(11)]


@pytest.fixture
def dataset(tmp_path):
    sequences = (
        (name, {"data": x, "classes": np.array([3, 0], np.int32)}) for name, x in zip(IDS, FRAMES, strict=True)
    )
    write_hdf(tmp_path / "data.hdf", sequences, {"classes": 4})
    with experiment(tmp_path):
        yield {"class": "HDFDataset", "files": ["data.hdf"]}


def test_only_what_decides_the_output_is_hashed(tmp_path):
    def job_id(search, **options):
        with experiment(tmp_path):
            model, hdf = (tk.Path(f"/{name}", hash_overwrite=name) for name in ("model", "hdf"))
            return SearchJob(model, {"class": "HDFDataset", "files": [hdf]}, search, **options).job_id()

    beam = Search(beam_size=12)
    assert job_id(beam) == "highbeam_jobs/search/SearchJob.Y5M7bcYuivnx"
    assert job_id(beam, shards=4, max_seqs=2, batch_size=9, rqmt={"mem": 64}) == job_id(beam)
    assert job_id(Search(beam_size=12, tail_rows=8)) == job_id(beam)
    assert job_id(Search(beam_size=11)) != job_id(beam)

    fused = Search(lm=tmp_path / "lm.arpa", lm_scale=0.5)
    (tmp_path / "lm.arpa").write_text("one")
    before = job_id(fused)
    (tmp_path / "lm.arpa").write_text("edited")
    assert job_id(fused) != before


def test_a_search_job_takes_no_candidates(attention, dataset):
    with pytest.raises(HighbeamError, match="ctc_scale lists candidates"):
        SearchJob(attention[0], dataset, Search(ctc_scale=[0.1, 0.2]))


@pytest.mark.slow
def test_shards_resume_and_join_in_corpus_order(attention, dataset, monkeypatch):
    search = Search(beam_size=3, n_best=2, keep_attention=True, word_times=True, frame_seconds=0.01)
    job, searched, real = SearchJob(attention[0], dataset, search, shards=2), [], searcher.Searcher.search

    def failing_once(self, dataset, limits, chosen):
        searched.append(chosen[0])
        if len(searched) == 2:
            raise RuntimeError("the machine went down")
        return real(self, dataset, limits, chosen)

    monkeypatch.setattr(searcher.Searcher, "search", failing_once)
    with pytest.raises(RuntimeError, match="went down"):
        tk.run(job)
    assert not os.path.exists(job.out_text.get_path())
    job.shards = 1
    tk.run(job)
    assert searched == [0, 4, 4]

    expected = attention[1].search({"data": FRAMES}, 3, 2)
    transcripts = list(read_n_best(job.out_n_best.get_path()))
    assert [[each.labels for each in found.hypotheses] for found in transcripts] == [
        [each.labels for each in beam] for beam in expected
    ]
    lines = [f"{name}\t{models.VOCABULARY.decode(beam[0].labels)}" for name, beam in zip(IDS, expected, strict=True)]
    assert Path(job.out_text.get_path()).read_text().splitlines() == lines
    assert [plot.id for plot in read_attention(job.out_attention.get_path())] == IDS[:4]
    assert {line.split()[0] for line in Path(job.out_ctm.get_path()).read_text().splitlines()} == set(IDS)


@pytest.mark.slow
def test_tuning_hands_its_best_scale_to_the_test_search(attention, dataset, tmp_path):
    write_corpus("dev.jsonl", [Utterance(name, "b") for name in IDS])
    rare = dict.fromkeys(["</s>", "<unk>", "a", "b"], 0.001)
    lm = CompileArpaJob(models.write_arpa(tmp_path / "lm.arpa", rare, {"<s> b": 0.9, "b </s>": 0.9})).out_lm
    search = Search(beam_size=4, lm=lm, lm_scale=[0.0, 50.0, -1.0])
    tuning = TuneSearchJob(attention[0], dataset, search, "dev.jsonl")
    test = SearchJob(attention[0], dataset, tuning.tuned(search))
    tk.run(test)
    rows = list(csv.DictReader(Path(tuning.out_table.get_path()).read_text().splitlines()))
    assert [(row["lm_scale"], float(row["WER"]) == 0) for row in rows] == [
        ("0.0", False),
        ("50.0", True),
        ("-1.0", False),
    ]
    assert Path(test.out_text.get_path()).read_text() == "".join(f"{name}\tb\n" for name in IDS)


@pytest.mark.slow
def test_forward_prior_and_perplexity_jobs(attention, lm, dataset):
    forward, prior = ForwardJob(attention[0], dataset, "ctc"), PriorJob(attention[0], dataset)
    perplexity = PerplexityJob(lm[0], dataset, Path(lm[0]) / "target-vocabulary.json")
    tk.run([forward.out_hdf, prior.out_prior, perplexity.out_perplexity])
    written = HDFDataset([forward.out_hdf.get_path()])
    frames = np.concatenate([written[row]["data"] for row in range(len(IDS))])
    assert frames == approx(np.concatenate(attention[1].forward({"data": FRAMES}, ["ctc"])["ctc"]), abs=1e-5)
    assert np.exp(read_log_prior(prior.out_prior.get_path())) == approx(frames.mean(0), abs=1e-5)
    assert perplexity.out_perplexity.get() == approx(np.exp(-models.log_probs(lm[1])[3,] / 2), rel=1e-4)


def test_a_recognizer_tunes_on_dev_and_searches_the_test_data_with_the_result(tmp_path):
    def part(name):
        corpus, hdf = (tk.Path(f"/{name}.{suffix}", hash_overwrite=name + suffix) for suffix in ("jsonl", "hdf"))
        return Part(name, corpus, (hdf,))

    with experiment(tmp_path):
        data = Data(part("train"), part("dev"), (part("test"),), {}, None, None, None)
        recognizer = Recognizer("system", tk.Path("/model", hash_overwrite="model"), data, Results("experiment"))
        job = recognizer.recognize(data.test, Search(beam_size=4, ctc_scale=[0.1, 0.3], keep_attention=True))
        tuning = job.search.ctc_scale.creator
        assert (tuning.dataset, tuning.reference, job.dataset) == (data.dev.dataset, data.dev.corpus, data.test.dataset)
        assert tuning.search == Search(beam_size=4, ctc_scale=[0.1, 0.3])
