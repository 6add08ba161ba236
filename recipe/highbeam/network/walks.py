"""Walks over a directed graph that is given as a function from a node to its neighbours. None of them recurses."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from highbeam.errors import HighbeamError, suggest

T = TypeVar("T", bound=Hashable)
Neighbours = Callable[[T], Iterable[T]]


class Dataflow(Generic[T]):
    """Which layer's output feeds which."""

    def __init__(self, dependencies: Mapping[T, Iterable[T]]) -> None:
        self._dependencies = {tensor: list(dict.fromkeys(read)) for tensor, read in dependencies.items()}
        self._consumers: dict[T, list[T]] = {tensor: [] for tensor in dependencies}
        for tensor, read in self._dependencies.items():
            for dependency in read:
                self._consumers[dependency].append(tensor)

    def __iter__(self) -> Iterator[T]:
        return iter(self._dependencies)

    def get_tensor_dependencies(self, tensor: T) -> list[T]:
        """What `tensor` is directly computed from."""
        return list(self._dependencies[self._known(tensor)])

    def get_tensor_consumers(self, tensor: T) -> list[T]:
        """What is directly computed from `tensor`."""
        return list(self._consumers[self._known(tensor)])

    def walk_tensor_consumers(
        self,
        seed: T | list[T],
        *,
        filter_outputs: Callable[[T], bool] | None = None,
        ending_condition: Callable[[T], bool] | None = None,
    ) -> list[T]:
        """The seeds and all that is computed from them, breadth first.

        Only those that pass `filter_outputs` are listed. The walk ends at the first that meets `ending_condition`.
        """
        found = []
        for tensor in breadth_first(seed if isinstance(seed, list) else [seed], self.get_tensor_consumers):
            if filter_outputs is None or filter_outputs(tensor):
                found.append(tensor)
            if ending_condition and ending_condition(tensor):
                break
        return found

    def _known(self, tensor: T) -> T:
        if tensor not in self._dependencies:
            raise HighbeamError(f"The task builds no layer {tensor!r}. {suggest(tensor, map(str, self))}")
        return tensor


def breadth_first(seeds: Iterable[T], neighbours: Neighbours[T]) -> dict[T, T | None]:
    """Each node reached, nearest first, with the node from which it was reached."""
    reached: dict[T, T | None] = dict.fromkeys(seeds)
    queue = deque(reached)
    while queue:
        node = queue.popleft()
        for neighbour in neighbours(node):
            if neighbour not in reached:
                reached[neighbour] = node
                queue.append(neighbour)
    return reached


def post_order(seeds: Iterable[T], neighbours: Neighbours[T]) -> list[T]:
    """Each node reached, after its neighbours unless they lie on a cycle with it."""
    seen: set[T] = set()
    order: list[T] = []
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(seeds))]
    while stack:
        node, pending = stack[-1]
        following = next((neighbour for neighbour in pending if neighbour not in seen), None)
        if following is not None:
            seen.add(following)
            stack.append((following, iter(neighbours(following))))
        elif stack.pop() and node is not None:
            order.append(node)
    return order


def cycle_through(node: T, neighbours: Neighbours[T]) -> list[T]:
    """A shortest way from `node` back to itself, both ends included. Empty if there is none."""
    reached = breadth_first(neighbours(node), neighbours)
    if node not in reached:
        return []
    way = [node]
    while (earlier := reached[way[-1]]) is not None:
        way.append(earlier)
    return [node, *reversed(way)]
