"""Spoken digit strings, joined from the Free Spoken Digit Dataset, with CTC, attention and a transducer."""

from highbeam_setups.corpora import digits
from highbeam_setups.networks import AttentionLstm, Blstm, Builder, Ctc, SpecAugmented, Transducer
from highbeam_setups.recognition import Recognizer, Search
from highbeam_setups.results import Results
from highbeam_setups.training import train_model

ENCODER = SpecAugmented(Blstm(depth=2, size=96, embedding=64, pooling=(4,)), max_frames=10, max_features=6)
SYSTEMS: dict[str, Builder] = {
    "ctc": Ctc(ENCODER),
    "attention": AttentionLstm(ENCODER, embedding=16, size=96, attention=64, readout=128, weight_feedback=True),
    "transducer": Transducer(ENCODER, embedding=16, size=32, joint=96),
}


def py(*names: str) -> None:
    """`sis manager -r "config/digits.py('ctc')"` runs one system."""
    data, results = digits(), Results("digits")
    for name in names or SYSTEMS:
        training = train_model(
            data, SYSTEMS[name], num_epochs=6, max_seqs=16, learning_rate=4e-3, gradient_clip_global_norm=100.0
        )
        Recognizer(name, training, data, results).recognize(data.test, Search(beam_size=8))
    results.register()
