"""Fine-tune Whisper tiny on spoken digit strings, and compare it with the original. It takes minutes on a laptop."""

from highbeam.scoring.options import ScoringOptions
from highbeam_setups.corpora import digits
from highbeam_setups.pretrained import Pretrained
from highbeam_setups.recognition import Recognizer, Search
from highbeam_setups.results import Results

# The original writes "7, 2, 4." for "seven two four". That must not count against it.
SCORING = ScoringOptions(normalization="spelled-digits")
SEARCH = Search(beam_size=1, max_length=32)

TRAINING = {
    "num_epochs": 1,
    "max_seqs": 8,
    "max_batch_shapes": 1,
    "frozen_parameters": ["conv*", "encoder*", "embedding"],
    "optimizer": {"class": "adam", "epsilon": 1e-8},
    "gradient_clip_global_norm": 1.0,
    "learning_rate": 2e-4,
    "learning_rate_schedule": {"class": "linear", "warmup_fraction": 0.1},
}


def py() -> None:
    corpora, results = digits(passes=1), Results("fine-tuning")
    original = Pretrained("openai/whisper-tiny", language="en")
    score = original.score(corpora.test.corpus, SEARCH, scoring=SCORING)
    results.add(score, system="whisper-tiny", corpus="test", search=SEARCH.describe(), baseline=True)

    # No string is longer than 6 seconds, and an encoder that hears so much in place of 30 does far less work.
    start = Pretrained("openai/whisper-tiny", language="en", chunk=6)
    data = start.prepare(corpora.train.corpus, corpora.dev.corpus, {"test": corpora.test.corpus})
    tuned = Recognizer("fine-tuned", start.fine_tune(data, TRAINING), data, results, scoring=SCORING)
    tuned.recognize(data.test, SEARCH)
    results.register()
