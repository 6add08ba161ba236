"""Hashes against those that upstream Sisyphus gave."""

import json
import subprocess
import sys

CHECK = """
import json, sys
import highbeam_sis.api
from sisyphus.hash import short_hash, sis_hash_helper

vectors = json.load(open(sys.argv[1]))
exec(vectors["prelude"])

def refused(expression):
    try:
        short_hash(eval(expression))
    except TypeError:
        return True
    return False

print(json.dumps({
    "hashes": [short_hash(eval(value["expr"])) for value in vectors["values"]],
    "bytes": [sis_hash_helper(eval(v["expr"])).decode("latin-1") for v in vectors["values"] if "bytes" in v],
    "refused": [refused(value["expr"]) for value in vectors["rejected"]],
    "ids": [eval(job["call"]).job_id() for job in vectors["jobs"]],
}))
"""


def test_every_vector_matches(shared, tmp_path):
    file = shared / "sisyphus" / "hash_vectors.json"
    vectors = json.loads(file.read_text())
    for name, source in {"vec.__init__": "", **vectors["modules"]}.items():
        module = tmp_path / "recipe" / (name.removeprefix("recipe.").replace(".", "/") + ".py")
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text(source)
    found = json.loads(subprocess.check_output([sys.executable, "-P", "-c", CHECK, file], cwd=tmp_path))
    assert found["hashes"] == [value["hash"] for value in vectors["values"]]
    assert found["bytes"] == [value["bytes"] for value in vectors["values"] if "bytes" in value]
    assert found["refused"] == [True] * len(vectors["rejected"])
    assert found["ids"] == [job["job_id"] for job in vectors["jobs"]]
