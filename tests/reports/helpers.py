import numpy as np

from highbeam.reports.attention import Attention, write_attention
from highbeam.reports.rows import Row
from highbeam.scoring.evaluation import score_pairs
from highbeam.scoring.pairs import Pair
from highbeam.training.scores import EpochScores, write_scores

MARKUP = r"""=<img/src=x/onerror=document.title='ran'></script>|a_b_*c*&amp;$x$\end{tabular}%#~^[1]`{{7*7}}`"""


def scored_row(folder, system, wrong, *, metrics=("WER",), corpus="test", heard="x", sentences=50, **fields):
    """A row whose first `wrong` sentences of four words have one substitution each."""
    said = ("one", "two", "three", "four")
    pairs = [
        Pair(f"u{n:02}", (said,), (*said[:3], heard) if n < wrong else said, f"speaker{n % 2}")
        for n in range(sentences)
    ]
    path = folder / f"score-{len(list(folder.iterdir()))}.json"
    score_pairs(pairs, metrics).score.write(path)
    return Row(system=system, corpus=corpus, metrics=metrics, score=str(path), **fields)


def write_training_scores(path, losses):
    history = [
        EpochScores(epoch, 0.1 / epoch, 0, 1.0, {"train_score_ctc": loss, "dev_score_ctc": 2 * loss})
        for epoch, loss in enumerate(losses, start=1)
    ]
    write_scores(path, history)
    return str(path)


def write_example_attention(path, label="K"):
    spelled = Attention("cat", np.array([[1.0, 0, 0], [0, 0.5, 0.5]]), [label, "T"], ["c", "a", "t"])
    write_attention(path, [spelled, Attention("audio", np.eye(2, 40), ["a", "b"]), Attention("", np.zeros((0, 3)), [])])
    return str(path)
