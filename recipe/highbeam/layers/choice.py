"""Choosing labels in a loop, and choosing among hypotheses after it."""

from typing import Literal

from highbeam.dims import implicit_dim
from highbeam.errors import HighbeamError
from highbeam.layers.axes import feature_of
from highbeam.layers.base import FiniteLayer, register_layer, target_reference
from highbeam.layers.options import Ref, Size
from highbeam.layers.scope import Scope
from highbeam.tensor import Tensor, activate, gather


@register_layer("choice")
class Choice(FiniteLayer):
    """The step's label: the target's in training, and in search each that the beam keeps."""

    beam_size: Size = 1
    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    length_normalization: bool = True
    """Rank hypotheses by their mean log probability."""
    search: bool | None = None
    """If false, follow the target in search too."""
    prob_scale: float = 1.0
    cheating: Literal[False] | None = None

    def needs_loop(self, searching: bool) -> bool:
        return searching and self.search is not False

    def inputs(self, searching: bool) -> tuple[Ref, ...]:
        if self.needs_loop(searching):
            return super().inputs(searching)
        if self.target is None:
            raise HighbeamError("Outside of search a choice follows its 'target', but it has none.")
        return (target_reference(self.target),)

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        """The target's label. In search the loop chooses, from `log_probs`."""
        return x

    def log_probs(self, scope: Scope, x: Tensor) -> Tensor:
        labels, expected = feature_of(x), scope.declared_dim()
        if x.inner_dims != (labels,):
            raise HighbeamError(f"Expected one score for each label, but found {x}.")
        if expected and expected.size != labels.size:
            raise HighbeamError(f"Expected scores for the labels {expected}, but found {labels}.")
        y = activate({"prob": "safe_log", "logits": "log_softmax", "log_prob": None}[self.input_type], x)
        return (y if self.prob_scale == 1 else y * self.prob_scale).rename({labels: expected or labels})


@register_layer("decide")
class Decide(FiniteLayer):
    """The best hypothesis of the source's beam. Without a beam, the source itself."""

    length_normalization: Literal[False] = False

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        for beam in (dim for dim in x.outer_dims if dim.kind == "beam"):
            if scope.frame.stepping:
                raise HighbeamError(
                    "Hypotheses can be ranked only after the loop. Move this layer out of the 'rec' layer."
                )
            # Lengths that differ between hypotheses make a new dim once one is chosen.
            varying = [dim for dim in x.inner_dims if dim in x.lengths and beam in x.lengths[dim].dims]
            x = gather(x, beam, 0).rename({dim: implicit_dim(f"best({dim})", None, dim.kind) for dim in varying})
        return x
