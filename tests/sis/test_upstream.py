"""Interchange with upstream Sisyphus, and i6_core's jobs under the built-in manager."""

import gzip
import json
import os
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from highbeam_sis.core.hash import short_hash
from highbeam_sis.machine import usable_cores
from tests.sis.lab import Lab

pytestmark = pytest.mark.slow

GRAPH = """
    total = CountUp(1).out
    tk.register_report("report", {"total": total}, template="{total}")
    want(Step("b", Step("a", args=[1, 2]).out), Environment("threads", {"cpu": 2}))
"""


def files(lab):
    """What is in the work directory, with when it was written."""
    return {file: file.lstat().st_mtime_ns for file in lab.folder.glob("work/toy/*/**/*")}


def check_outputs(lab):
    assert (lab / "output/b").read_text() == "ab"
    assert (lab / "output/report").read_text() == "1"
    environment = json.loads((lab / "output/threads").read_text())
    assert environment["OMP_NUM_THREADS"] == environment["TF_NUM_INTRAOP_THREADS"] == str(min(2, usable_cores()))
    assert environment["HF_HOME"] == "/models"
    assert "UNRELATED" not in environment


@pytest.mark.parametrize("archived", [False, True])
def test_upstream_accepts_our_work_directory(lab, upstream, archived):
    lab.environment |= {"HF_HOME": "/models", "UNRELATED": "x"}
    lab.set(f"JOB_AUTO_CLEANUP = {archived}")
    lab.configure(GRAPH)
    lab.run()
    check_outputs(lab)
    before = files(lab)
    assert "All calculations are done" in lab.run_upstream(upstream)
    assert files(lab) == before


def test_we_accept_upstreams_work_directory(lab, upstream):
    lab.environment |= {"HF_HOME": "/models", "UNRELATED": "x"}
    lab.configure(GRAPH)
    assert "Finished output: output/b" in lab.run_upstream(upstream)
    check_outputs(lab)
    before = files(lab)
    assert "Nothing to run" in lab.run()
    assert files(lab) == before
    lab.configure("want(Step('a', code='0'))")
    assert lab.sis("why", "a").endswith(" in:\n  code:  -> 0\n")


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
values = st.recursive(
    scalars | st.frozensets(scalars) | st.builds("x".__mul__, st.integers(4000, 4200)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=10,
)


def test_random_values_hash_as_upstream_hashes_them(upstream, tmp_path):
    samples = []
    settings(max_examples=300)(given(values)(lambda value: samples.append(value)))()
    script = "import pickle, sys, sisyphus.hash as h; print(*map(h.short_hash, pickle.load(sys.stdin.buffer)))"
    environment = {**os.environ, "PYTHONPATH": str(upstream)}
    theirs = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(samples), env=environment, cwd=tmp_path
    )
    assert [short_hash(sample) for sample in samples] == theirs.decode().split()


CORPUS = """<corpus name="c"><recording name="r" audio="r.wav">
<segment name="1" start="0" end="1"><orth>good morning</orth></segment>
<segment name="2" start="1" end="2"><orth>good night</orth></segment>
</recording></corpus>"""


def test_i6_core_jobs_run_unchanged_and_get_upstreams_ids(tmp_path, upstream, i6_core):
    pytest.importorskip("flask", reason="i6_core imports upstream's web server")
    lab = Lab(tmp_path)  # these jobs pass unquoted paths to a shell, so the folder needs a plain name
    (lab / "recipe/i6_core").symlink_to(i6_core)
    (lab / "corpus.xml").write_text(CORPUS)
    lab.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    lab.configure("""
        from i6_core.corpus import CorpusToTxtJob, CountCorpusWordFrequenciesJob, SegmentCorpusJob
        from i6_core.text import ConcatenateJob, HeadJob, PipelineJob, WriteToTextFileJob

        corpus = tk.Path("corpus.xml")
        text = CorpusToTxtJob(corpus, segment_file=SegmentCorpusJob(corpus, 2).out_single_segment_files[2]).out_txt
        joined = ConcatenateJob([text, WriteToTextFileJob(["one", "two"]).out_file]).out
        tk.register_output("head.gz", HeadJob(PipelineJob(joined, ["tr a-z A-Z"]).out, num_lines=2).out)
        tk.register_output("counts", CountCorpusWordFrequenciesJob(corpus).out_word_counts)
    """)
    assert "Jobs: 7 finished." in lab.run()
    assert gzip.decompress((lab / "output/head.gz").read_bytes()) == b"GOOD NIGHT\nONE\n"
    assert (lab / "output/counts").read_text().split() == ["2", "good", "1", "morning", "1", "night"]
    assert "All calculations are done" in lab.run_upstream(upstream)
