"""Byte pair encoding with the codes files, and the results, of subword-nmt."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise

from highbeam.errors import HighbeamError

CONTINUED = "@@"
_WORD_END = "</w>"
_HEADER = "#version: 0.2"

Pair = tuple[str, str]


class Merges:
    """The lines of a codes file: pairs of symbols to merge, the most urgent first."""

    def __init__(self, codes: Sequence[str]) -> None:
        has_header = bool(codes) and codes[0].startswith("#version:")
        # Version 0.1 treats the end of the word as a symbol of its own; 0.2 attaches it to the last character.
        self._end_is_attached = has_header and codes[0].split()[-1] != "0.1"
        self._ranks: dict[Pair, int] = {}
        self._parts: dict[str, Pair] = {}
        for number, line in enumerate(codes, start=1):
            symbols = line.split()
            if not symbols or (has_header and number == 1):
                continue
            if len(symbols) != 2:
                raise HighbeamError(f"line {number} of the BPE codes: expected two symbols, found {line!r}")
            pair = (symbols[0], symbols[1])
            self._ranks.setdefault(pair, number)
            self._parts.setdefault("".join(pair), pair)

    def split(self, word: str, known: Container[str] | None = None) -> list[str]:
        """The pieces of a word. Merges that lead to a piece outside `known` are undone."""
        symbols = _symbols(word) if self._end_is_attached else [*word, _WORD_END]
        while candidates := self._ranks.keys() & pairwise(symbols):
            symbols = _merged(symbols, min(candidates, key=self._ranks.__getitem__))
        if symbols[-1] == _WORD_END:
            symbols[-2:] = [symbols[-2] + _WORD_END]
        return [piece for symbol in symbols for piece in self._known_pieces(symbol, known)]

    def _known_pieces(self, symbol: str, known: Container[str] | None) -> Iterator[str]:
        piece = symbol.removesuffix(_WORD_END) if symbol.endswith(_WORD_END) else symbol + CONTINUED
        if known is None or piece in known or symbol not in self._parts or self._parts[symbol][1] == _WORD_END:
            yield piece
        else:
            for part in self._parts[symbol]:
                yield from self._known_pieces(part, known)


def learn_codes(word_counts: Mapping[str, int], merges: int) -> list[str]:
    """The lines of a codes file with up to `merges` merges. A pair must occur twice to be merged."""
    words = [_symbols(word) for word in word_counts]
    weights = list(word_counts.values())
    counts: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, symbols in enumerate(words):
        for pair in pairwise(symbols):
            counts[pair] += weights[index]
            holders[pair].add(index)

    # Entries go stale when a count changes, and are skipped when they come up.
    queue = [(-count, _LargestFirst(pair)) for pair, count in counts.items()]
    heapq.heapify(queue)
    codes = [_HEADER]
    while queue and len(codes) <= merges:
        negated_count, entry = heapq.heappop(queue)
        best = entry.pair
        if -negated_count != counts[best]:
            continue
        if counts[best] < 2:
            break
        codes.append(" ".join(best))
        changes: defaultdict[Pair, int] = defaultdict(int)
        for index in holders.pop(best):
            for pair in pairwise(words[index]):
                changes[pair] -= weights[index]
            words[index] = _merged(words[index], best)
            for pair in pairwise(words[index]):
                changes[pair] += weights[index]
                holders[pair].add(index)
        for pair, change in changes.items():
            if change:
                counts[pair] += change
                heapq.heappush(queue, (-counts[pair], _LargestFirst(pair)))
    return codes


class _LargestFirst:
    """Breaks ties between equally frequent pairs as subword-nmt does."""

    __slots__ = ("pair",)

    def __init__(self, pair: Pair) -> None:
        self.pair = pair

    def __lt__(self, other: "_LargestFirst") -> bool:
        return self.pair > other.pair


def _symbols(word: str) -> list[str]:
    return [*word[:-1], word[-1] + _WORD_END]


def _merged(symbols: list[str], pair: Pair) -> list[str]:
    first, second = pair
    result: list[str] = []
    for symbol in symbols:
        if symbol == second and result and result[-1] == first:
            result[-1] = first + second
        else:
            result.append(symbol)
    return result
