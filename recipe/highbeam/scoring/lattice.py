"""A text with alternations as numbered arcs, each of which comes after its predecessors."""

from collections.abc import Sequence

from highbeam.scoring.text import Alternation, Text

# Every lattice begins with two arcs that hold no word. Nothing leads to the first, which suits it for padding.
UNREACHABLE, START = 0, 1


class Lattice:
    __slots__ = ("ends", "joins", "tokens")

    def __init__(self, text: Text) -> None:
        self.tokens: list[str | None] = [None, None]  # per arc; an empty option is an arc of None
        self.joins: dict[int, list[int]] = {}  # an arc's predecessors, unless that is just the arc before it
        self.ends = self._extend(text, [START])

    @property
    def fan_in(self) -> int:
        return max(map(len, self.joins.values()), default=1)

    def before(self, arc: int) -> list[int]:
        return self.joins.get(arc) or [arc - 1]

    def _extend(self, text: Sequence[str | Alternation | None], ends: list[int]) -> list[int]:
        for item in text:
            if isinstance(item, Alternation):
                ends = [end for option in item.options for end in self._extend(option or [None], ends)]
            else:
                arc = len(self.tokens)
                self.tokens.append(item)
                if ends != [arc - 1]:
                    self.joins[arc] = ends
                ends = [arc]
        return ends
