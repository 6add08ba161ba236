"""Walks over a directed graph that is given as a function from a node to its neighbours. None of them recurses."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)
Neighbours = Callable[[T], Iterable[T]]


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
