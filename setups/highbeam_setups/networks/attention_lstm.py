"""An LSTM decoder with additive attention."""

from dataclasses import dataclass, field

from highbeam_setups.networks.blstm import Blstm
from highbeam_setups.networks.parts import Encoder, Layers, ctc_head, dropout, label_choice, label_softmax, linear


@dataclass(frozen=True)
class AttentionLstm:
    encoder: Encoder = field(default_factory=Blstm)
    embedding: int = 64
    size: int = 256
    attention: int = 128
    readout: int = 256
    weight_feedback: bool = False
    """Tell the attention how much weight each frame has had, which keeps it moving through long speech."""
    dropout: float = 0.0
    label_smoothing: float = 0.1
    ctc_scale: float = 0.3
    ctc_upsampling: int = 1
    max_seq_len: str = "max_len_from('base:encoder') + 1"

    def network(self) -> Layers:
        loop = {"class": "rec", "from": [], "target": "classes", "max_seq_len": self.max_seq_len, "unit": self._step()}
        return {
            **self.encoder.layers(),
            "keys": linear("encoder", self.attention),
            "output": loop,
            **ctc_head(self.ctc_scale, self.ctc_upsampling),
        }

    def _step(self) -> Layers:
        energy_sources = ["base:keys", "query"]
        feedback: Layers = {}
        if self.weight_feedback:
            energy_sources.append("feedback")
            feedback["coverage"] = {"class": "combine", "kind": "add", "from": ["prev:coverage", "weights"], "n_out": 1}
            feedback["feedback"] = linear("prev:coverage", self.attention, with_bias=False)
        return {
            "embedding": linear("output", self.embedding, with_bias=False, forward_weights_init="random_normal"),
            "state": {
                "class": "rnn_cell",
                "unit": "lstm",
                "from": ["prev:embedding", "prev:context"],
                "n_out": self.size,
            },
            "query": linear("state", self.attention, with_bias=False),
            **feedback,
            "energy_in": {"class": "combine", "kind": "add", "from": energy_sources, "activation": "tanh"},
            "energy": linear("energy_in", 1, with_bias=False),
            "weights": {"class": "softmax_over_spatial", "from": "energy"},
            "context": {"class": "generic_attention", "weights": "weights", "base": "base:encoder"},
            "readout_in": linear(["state", "prev:embedding", "context"], self.readout, **dropout(self.dropout)),
            "readout": {"class": "reduce_out", "mode": "max", "num_pieces": 2, "from": "readout_in"},
            "output_prob": label_softmax("readout", self.label_smoothing),
            **label_choice(),
        }
