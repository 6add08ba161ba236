"""A bidirectional LSTM encoder."""

from dataclasses import dataclass

from highbeam_setups.networks.parts import Layers, dropout, linear


@dataclass(frozen=True)
class Blstm:
    depth: int = 2
    size: int = 128
    """Of each direction."""
    embedding: int | None = None
    """The size of a first linear layer. Text needs one."""
    pooling: tuple[int, ...] = ()
    """By how much to shorten time after each of the first layers."""
    dropout: float = 0.0

    def layers(self, source: str = "data") -> Layers:
        layers: Layers = {}
        sources = [source]
        if self.embedding:
            layers["embedding"] = linear(source, self.embedding, with_bias=False, forward_weights_init="random_normal")
            sources = ["embedding"]
        for index in range(self.depth):
            lstm = {
                "class": "rec",
                "unit": "lstm",
                "from": sources,
                "n_out": self.size,
                **dropout(index and self.dropout),
            }
            sources = [f"lstm{index}_fw", f"lstm{index}_bw"]
            layers |= {sources[0]: {**lstm, "direction": 1}, sources[1]: {**lstm, "direction": -1}}
            if index < len(self.pooling):
                pool = {"class": "pool", "mode": "max", "padding": "same", "pool_size": (self.pooling[index],)}
                layers[f"lstm{index}_pool"] = {**pool, "from": sources}
                sources = [f"lstm{index}_pool"]
        return {**layers, "encoder": {"class": "copy", "from": sources}}
