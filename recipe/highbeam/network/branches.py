"""Control flow: the `cond` and `identity` layers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from highbeam.errors import HighbeamError
from highbeam.layers.base import FiniteLayer, register_layer
from highbeam.layers.frame import Frame, Stepping
from highbeam.layers.matching import pair
from highbeam.layers.options import Ref, Reference, References
from highbeam.layers.scope import Scope
from highbeam.network.evaluate import evaluate_block
from highbeam.network.graph import Container, Node
from highbeam.network.plan import Plan
from highbeam.network.walks import breadth_first
from highbeam.tensor import Tensor, constant, reduce, resize, where

_BRANCHES = ("true_layer", "false_layer")


@register_layer("identity")
class Identity(FiniteLayer):
    """The source, once the checks of other layers have passed. If one fails, the program gives no results."""

    control_dependencies: References = ()

    def __call__(self, scope: Scope, x: Tensor) -> Tensor:
        return x


@register_layer("train_flag")
class TrainFlag(FiniteLayer):
    """Whether this is a training step."""

    reads_data_by_default = False

    def __call__(self, scope: Scope) -> Tensor:
        return constant(scope.training)


@register_layer("cond")
class Cond(Container):
    """One of two layers, by a condition. A branch that no sequence takes is not run.

    If both are sub-networks with a layer `x`, that of the branch taken is `<layer>/x`.
    """

    is_transparent = True
    reads_data_by_default = False

    condition: Reference | dict[str, Any]
    """One truth value for the batch, or one for each sequence."""
    true_layer: Reference | dict[str, Any]
    false_layer: Reference | dict[str, Any]

    def layers(self) -> Mapping[str, Any]:
        branches = {name: getattr(self, name) for name in ("condition", *_BRANCHES)}
        return {
            name: {"class": "copy", "from": str(branch)} if isinstance(branch, Ref) else {"name_scope": "", **branch}
            for name, branch in branches.items()
        }

    def references(self, searching: bool) -> Iterator[Ref]:
        yield from map(Ref, (*self.extra_deps, *(f"./{name}" for name in ("condition", *_BRANCHES))))

    def references_for(self, name: str) -> list[Ref]:
        return [Ref(f"./{branch}/{name}") for branch in _BRANCHES]

    def skips_cases(self, in_loop: bool) -> bool:
        return True

    def needs_loop(self, searching: bool) -> bool:
        return True

    def __call__(self, scope: Scope) -> Tensor:
        node, frame = scope.place, scope.frame
        assert isinstance(node, Node)
        path = f"{node.path}/condition"
        evaluate_block(node, frame, frame, _nodes_behind([path], node, frame.run.plan))
        condition = frame.values[path]
        if condition.dtype != tf.bool or condition.inner_dims:
            raise HighbeamError("'condition' must be one truth value. To choose frame by frame, use a 'switch' layer.")
        if_true = _run_if(condition, node, "true_layer", scope.frame)
        if_false = _run_if(~condition, node, "false_layer", scope.frame)
        results = {
            name: _chosen(scope, condition, x, if_false[name]) for name, x in if_true.items() if name in if_false
        }
        for name in filter(None, results):
            scope.publish(name.removeprefix("/"), results[name])
        return results[""]


def _nodes_behind(paths: list[str], cond: Node, plan: Plan) -> list[Node]:
    needed = breadth_first(map(plan.graph.node_of, paths), plan.needs.__getitem__)
    return [node for node in plan.members[cond] if node in needed]


def _run_if(taken: Tensor, cond: Node, branch: str, outside: Frame) -> dict[str, Tensor]:
    """The branch's outputs, by their path below it. They are zeros if no case takes it."""
    plan: Plan = outside.run.plan
    root = f"{cond.path}/{branch}"
    paths = [path for path in plan.exports[cond] if path == root or path.startswith(f"{root}/")]
    valid = outside.valid & taken

    def run() -> tuple[Frame, dict[Any, Tensor]]:
        stepping = outside.stepping and Stepping({})
        frame = outside.nested(valid=valid, stepping=stepping, run=replace(outside.run, updates={}))
        evaluate_block(cond, frame, outside, _nodes_behind(paths, cond, plan))
        if (stepping and stepping.next) or frame.run.updates:
            raise HighbeamError(f"{branch!r} keeps loop state or running statistics, which a branch cannot.")
        values: dict[Any, Tensor] = {path: frame.values[path] for path in paths}
        lengths = {(path, dim): n for path in paths for dim, n in frame.values[path].lengths.items()}
        return frame, {**values, **lengths, **{("check", message): x for message, x in frame.checks.items()}}

    # A trial gives the shapes of the zeros, and reads the parameters outside the branch. It is never run.
    trial, like = run()
    outside.invariants |= trial.invariants
    raws = tf.cond(
        reduce(valid, "any", valid.dims).raw,
        lambda: [x.raw for x in run()[1].values()],
        lambda: [tf.zeros_like(x.raw) for x in like.values()],
    )
    values = {key: x.rearranged(raw, x.dims) for (key, x), raw in zip(like.items(), tf.nest.flatten(raws), strict=True)}
    for message in trial.checks:
        outside.check(values["check", message], message)
    for path in paths:
        own = {dim: values[path, dim] for dim in values[path].lengths if not outside.knows(dim)}
        # Not stored as a frame's value is: lengths that only this branch has are zero where it was not taken.
        outside.values[path] = replace(values[path], lengths={**values[path].lengths, **own})
    return {path.removeprefix(root): outside.values[path] for path in paths}


def _chosen(scope: Scope, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    b = pair(scope, b, a, dynamic=False)
    if set(a.inner_dims) != set(b.inner_dims) or a.dtype != b.dtype:
        raise HighbeamError(f"The branches must give the same dims and dtype, but give {a} and {b}.")
    for dim in a.lengths:
        a, b = (resize(x, dim, max(a.size(dim), b.size(dim))) for x in (a, b))
    lengths = {dim: n if n is b.lengths[dim] else where(condition, n, b.lengths[dim]) for dim, n in a.lengths.items()}
    return replace(where(condition, a, b), lengths=lengths)
