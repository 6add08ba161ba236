"""Which layers of a loop must run step by step. The others run before or after it, over all steps at once."""

from dataclasses import dataclass

from highbeam.network.graph import Node
from highbeam.network.plan import Plan, is_previous
from highbeam.network.walks import Dataflow, breadth_first, cycle_through, post_order


@dataclass(frozen=True)
class Partition:
    """A loop's nodes by where they run, each list in the order of running."""

    before: list[Node]
    inside: list[Node]
    after: list[Node]
    reasons: dict[Node, str]
    """What keeps each node inside."""


def partition(plan: Plan, loop: Node, held: dict[Node, str]) -> Partition:
    """Split the nodes of `loop`. Those in `held` stay inside for the reason given, whatever they depend on."""
    nodes = plan.members[loop]
    flow = Dataflow({node: plan.needs[node] for node in nodes})
    needs = flow.get_tensor_dependencies

    def name(node: Node) -> str:
        return repr(node.path.removeprefix(f"{loop.path}/"))

    reasons = dict(held)
    for previous in filter(is_previous, nodes):
        for node in cycle_through(previous, needs):
            reasons.setdefault(node, f"lies on a cycle through {name(previous)}")

    downstream = set(flow.walk_tensor_consumers(list(reasons)))
    for node, reader in breadth_first(list(reasons), needs).items():
        if reader and node in downstream:
            source = next(needed for needed in needs(node) if needed in downstream)
            reasons[node] = f"reads {name(source)} and is read by {name(reader)}"

    # Moved out, `prev:` shifts a whole sequence, and so runs after its source.
    moved = [
        node for node in post_order(nodes, lambda node: () if node in reasons else needs(node)) if node not in reasons
    ]
    return Partition(
        before=[node for node in moved if node not in downstream],
        inside=[node for node in nodes if node in reasons],
        after=[node for node in moved if node in downstream],
        reasons=reasons,
    )
