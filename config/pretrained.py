"""Whisper tiny and wav2vec2 on your English speech, in one table. wav2vec2 needs `pip install 'highbeam[torch]'`."""

from highbeam.scoring.options import ScoringOptions
from highbeam_setups.corpora import import_corpus, librispeech
from highbeam_setups.pretrained import Pretrained
from highbeam_setups.recognition import Search
from highbeam_setups.results import Results

# One model writes "Mr. Smith paid $20." and the other "MISTER SMITH PAID TWENTY DOLLARS", so the references and both
# outputs all pass through Whisper's English normaliser.
SCORING = ScoringOptions(normalization="whisper-english")


def py(source: str | None = None) -> None:
    """`sis manager -r "config/pretrained.py('my-corpus.csv')"` takes any corpus in place of LibriSpeech's."""
    corpus = import_corpus(source) if source else librispeech(tests=["test-clean"]).test.corpus
    results, name = Results("pretrained"), f"test ({SCORING.normalization})"
    systems = [
        ("whisper-tiny", Pretrained("openai/whisper-tiny", language="en"), Search(beam_size=5)),
        ("wav2vec2-base", Pretrained("facebook/wav2vec2-base-960h"), Search(beam_size=1)),
    ]
    for system, model, search in systems:
        results.add(model.score(corpus, search, scoring=SCORING), system=system, corpus=name, search=search.describe())
    results.register()
