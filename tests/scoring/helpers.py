import json

from highbeam.cli.main import main
from highbeam.scoring.pairs import Pair


def pair(reference, hypothesis, name="u"):
    return Pair(name, (tuple(reference.split()),), tuple(hypothesis.split()))


def run_score(capsys, *arguments):
    """What `highbeam score` prints, or its error message."""
    try:
        main(["score", *map(str, arguments)])
    except SystemExit as stop:
        if stop.code:
            return stop.code
    return capsys.readouterr().out


def score_json(capsys, *arguments):
    return json.loads(run_score(capsys, *arguments, "--json"))
