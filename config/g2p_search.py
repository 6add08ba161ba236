"""Ways to search one G2P model, side by side. The graph tunes each list of scales on the dev words."""

from config.g2p import train
from highbeam.scoring.options import G2P_METRICS, G2P_OPTIONS
from highbeam_setups.corpora import cmudict
from highbeam_setups.language_models import LstmLm, train_language_model
from highbeam_setups.recognition import Recognizer, Search
from highbeam_setups.results import Results
from highbeam_sis.api import tk


def py(limit: int | None = None) -> None:
    """`sis manager -r "config/g2p_search.py(500)"` tries the pipeline on 500 words."""
    data, results = cmudict(limit), Results("g2p_search")
    lstm = Recognizer("attention-lstm", train(data), data, results, metrics=G2P_METRICS, scoring=G2P_OPTIONS)
    lm = train_language_model(data, LstmLm(embedding=32, size=128))
    tk.register_output("g2p_search/lm-perplexity", lm.perplexity)

    lstm.recognize(data.test, Search(beam_size=1))
    lstm.recognize(data.test, Search(beam_size=12), baseline=True)
    lstm.recognize(data.test, Search(method="ctc", beam_size=1))
    lstm.recognize(data.test, Search(beam_size=12, ctc_scale=[0.1, 0.2, 0.4]))
    lstm.recognize(data.test, Search(beam_size=12, lm=lm.model, lm_scale=[0.05, 0.1, 0.2]))
    results.register()
