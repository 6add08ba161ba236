"""A loop with `choice` layers, as a decoder for the search library."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import tensorflow as tf

from highbeam.dims import Dim, batch_dim
from highbeam.errors import HighbeamError
from highbeam.layers.choice import Choice
from highbeam.layers.elementwise import Compare
from highbeam.layers.frame import Frame
from highbeam.network.evaluate import store
from highbeam.network.graph import Node
from highbeam.network.loop_body import Key, LoopBody, searching_choices
from highbeam.network.walks import breadth_first
from highbeam.search import Outcome, Proposal, SearchOptions, SearchResult, Step, beam_search
from highbeam.search.pruning import prune, reorder, take
from highbeam.tensor import Tensor, activate, broadcast, constant, maximum, where
from highbeam.tensor.scan import Values, step_of


@dataclass(frozen=True)
class SearchSettings:
    """What a caller asks of a search, beyond the network dict."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `SearchOptions`, which win over those of the `choice` layers."""
    search: Callable[..., SearchResult] = beam_search
    """Called like `beam_search`. It may wrap the decoder, or add arguments."""


def beam_of(nodes: Sequence[Node], loop: Node, frame: Frame) -> Dim | None:
    """The beam dim of a loop that searches."""
    sizes = [node.layer.beam_size for node in searching_choices(nodes, frame) if isinstance(node.layer, Choice)]
    if not sizes:
        return None
    return Dim("beam", f"{loop.path}:beam", frame.run.search_settings.options.get("beam_size") or max(sizes))


def search(body: LoopBody, end: str | None, include_eos: bool) -> tuple[Values, Tensor | None]:
    """The records of the best hypotheses and, if the loop ends itself, their lengths."""
    run, beam, steps = body.before.run, body.beam, body.before.step
    assert beam is not None and steps is not None
    decoder = _Decoder(body, end)
    settings: SearchSettings = run.search_settings
    choice = decoder.choices[-1].layer
    assert isinstance(choice, Choice)
    defaults = {"length_normalization": choice.length_normalization, "keep_final_state": False}
    fixed = {"beam_size": beam.size, "end_label": decoder.end_label, "ends_at_limit": end is None}
    rows = decoder.memory.like[Key("rows")]
    limits = where(rows, maximum(steps.lengths.get(body.loop) or constant(body.before.capacity), 0), 0)
    result = settings.search(
        decoder,
        decoder.memory.raws(decoder.memory.like),
        SearchOptions(**{**defaults, **settings.options, **fixed}),
        max_lengths=limits.raw,
        max_steps=body.before.capacity,
    )

    kept = replace(beam, size=result.scores.shape[1])
    run.searches[kept] = result
    records = {
        key: x.rearranged(raw, (batch_dim, kept, body.loop, *x.dims[2:]), {body.loop: limits})
        for (key, x), raw in zip(decoder.records.like.items(), result.records, strict=True)
    }
    return records, Tensor(result.steps if include_eos else result.lengths, (batch_dim, kept)) if end else None


@dataclass(frozen=True)
class _Packing:
    """Named values as the plain list that the search library moves about."""

    like: Mapping[Hashable, Tensor]

    def raws(self, values: Values) -> list[tf.Tensor]:
        return [broadcast(values[key], x, dims=x.dims).raw for key, x in self.like.items()]

    def named(self, raws: Sequence[tf.Tensor]) -> dict[Hashable, Tensor]:
        pairs = zip(self.like.items(), raws, strict=True)
        return {key: replace(x, raw=raw, activation=None) for (key, x), raw in pairs}


class _State(NamedTuple):
    values: list[tf.Tensor]
    caches: dict[str, Any] | None


class _Decoder:
    """Runs the layers that lead to the step's last choice before it, and the others after it."""

    def __init__(self, body: LoopBody, end: str | None) -> None:
        self.body, self.end = body, end
        self.choices = body.choices
        if end:
            body.require_flag(end)

        given = {**body.constants, **body.inputs}
        if body.before.valid.without(body.loop) != (batch_dim,) or any(
            d.kind == "beam" for x in given.values() for d in x.dims
        ):
            raise HighbeamError("A search cannot start from the hypotheses of another. Put a 'decide' layer between.")
        given[Key("rows")] = step_of(body.inputs[Key("valid")], body.loop, tf.constant(0))
        given |= {Key("initial", key): x for key, x in body.initial.items()}
        given |= {Key("length", (key, dim)): value for key, x in given.items() for dim, value in x.lengths.items()}
        self.given = given
        self.memory = _Packing(
            {key: x.transpose([batch_dim, *x.without(batch_dim)]) for key, x in given.items() if batch_dim in x.dims}
        )
        self.state, self.records = _Packing(body.initial), _Packing(body.records(body.trial))

        consumers = {
            node: [other for other in body.nodes if node in body.plan.same_step_needs(other)] for node in body.nodes
        }
        later = breadth_first([self.choices[-1]], consumers.__getitem__)
        self.earlier = [node for node in body.nodes if node not in later]
        self.later = [node for node in body.nodes if node in later and node is not self.choices[-1]]
        self.still_needed = {*body.plan.given_to(self.later), *body.previous.values(), *body.recorded, end} - set(given)

    @property
    def end_label(self) -> int | None:
        """The label that ends a hypothesis, if `end` only compares the last choice with one."""
        node = self.end and self.body.plan.graph.node_of(self.end)
        if not node or not isinstance(node.layer, Compare) or self.body.plan.reads[node] != [self.choices[-1].path]:
            return None
        return int(node.layer.value) if node.layer.kind == "equal" and node.layer.value is not None else None

    def initial_state(self, memory: Sequence[tf.Tensor], beam_size: int) -> _State:
        given, stepping = self.memory.named(memory), self.body.trial.stepping
        assert stepping is not None
        return _State([given[Key("initial", key)].raw for key in self.state.like], stepping.caches)

    def before_step(self, state: _State, step: Step) -> Proposal:
        frame = self._open(step, self.state.named(state.values))
        stepping = frame.stepping
        assert stepping is not None
        stepping.caches, stepping.ancestry = state.caches and dict(state.caches), step.ancestry
        parents = scores = None
        for node in self.earlier:
            if node not in self.choices:
                self.body.run(frame, [node])
                continue
            log_probs = self._scores(node, frame)
            so_far = tf.where(step.live, step.scores, float("-inf")) if scores is None else scores
            totals = tf.where(tf.math.is_inf(so_far)[..., None], float("-inf"), so_far[..., None] + log_probs.raw)
            chosen = prune(totals, log_probs.size(log_probs.dims[1]))
            parents, scores = chosen.parents if parents is None else take(parents, chosen.parents), chosen.scores
            packing, values = self._pack(frame, set(frame.values) - set(self.given))
            frame = self._unpack(step, packing, reorder(values, chosen.parents))
            self._store_choice(node, frame, chosen.labels)

        log_probs = self._scores(self.choices[-1], frame)
        # The same layers run in every trace, so the layout noted here holds for `after_step`.
        self._crossing, values = self._pack(frame, self.still_needed)
        never_gains = scores is None and bool(log_probs.activation and log_probs.activation[0] == "log_softmax")
        return Proposal(
            log_probs.raw, _State(values, stepping.caches), parents=parents, scores=scores, never_gains=never_gains
        )

    def after_step(self, state: _State, step: Step) -> Outcome:
        frame = self._unpack(step, self._crossing, state.values)
        stepping = frame.stepping
        assert stepping is not None
        stepping.caches, stepping.ancestry = state.caches and dict(state.caches), step.ancestry[..., 1:]
        self._store_choice(self.choices[-1], frame, step.labels)
        self.body.run(frame, self.later)
        ended = None
        if self.end and self.end_label is None:
            ended = self.body.per_case({self.end: frame.values[self.end]}, frame)[self.end].raw
        following = _State(self.state.raws(self.body.next_state(frame)), stepping.caches)
        return Outcome(following, ended, self.records.raws(self.body.records(frame)))

    def _open(self, step: Step, state: Values) -> Frame:
        """The step's frame, with all that is per sequence taken from the rows that the search still works on."""
        given = self.given | self.memory.named(step.memory)
        given = {
            key: replace(x, lengths={dim: given[Key("length", (key, dim))] for dim in x.lengths})
            for key, x in given.items()
        }
        inputs = {key: step_of(given[key], self.body.loop, step.index) for key in self.body.inputs}
        constants = {key: given[key] for key in self.body.constants}
        return self.body.open(Tensor(step.index, ()), state, inputs, constants)

    def _scores(self, node: Node, frame: Frame) -> Tensor:
        log_probs = self.body.scores(node, frame)
        return replace(self.body.per_case({node: log_probs}, frame)[node], activation=log_probs.activation)

    def _store_choice(self, node: Node, frame: Frame, labels: tf.Tensor) -> None:
        like = self.body.trial.values[node.path]
        store(node, frame, like.rearranged(labels, like.dims))

    def _pack(self, frame: Frame, paths: set[Any]) -> tuple[_Packing, list[tf.Tensor]]:
        """All that belongs to a hypothesis at this point of the step, to be reordered with it."""
        assert frame.stepping is not None
        values: dict[Hashable, Tensor] = {}
        for path in (path for path in frame.values if path in paths):
            x = frame.values[path]
            values[Key("value", (path, x.activation and x.activation[0]))] = x.activation[1] if x.activation else x
        values |= {Key("check", message): failed for message, failed in frame.checks.items()}
        values |= {Key("next", key): x for key, x in frame.stepping.next.items()}
        values |= {
            Key("current", key): x
            for key, x in frame.stepping.current.items()
            if key not in frame.stepping.next and key not in frame.values and not isinstance(key, Key)
        }
        packing = _Packing(self.body.per_case(values, frame))
        return packing, [x.raw for x in packing.like.values()]

    def _unpack(self, step: Step, packing: _Packing, raws: Sequence[tf.Tensor]) -> Frame:
        frame = self._open(step, {})
        assert frame.stepping is not None
        current = {}
        for key, x in self.body.with_lengths(packing.named(raws), frame).items():
            kind, name = key  # type: ignore[misc]
            if kind == "value":
                frame.store(name[0], activate(name[1], x))
            elif kind != "lengths":
                {"check": frame.checks, "next": frame.stepping.next, "current": current}[kind][name] = x
        frame.stepping.current = current
        return frame
