"""Values that are worked on one at a time, through one interface wherever they lie: in memory, on disk or on workers.

A pass is `parts.map(work, *arguments)`. The work, its arguments and its results must survive pickling.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress
from operator import getitem
from typing import Any, NamedTuple

from duckmine.runtime.errors import needs_all_rows
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_map

Work = Callable[..., Any]


class Room(NamedTuple):
    """The `memory` that the work on one part may use, and the `slots` that can each do such work at the same time."""

    memory: int
    slots: int


class Pile(NamedTuple):
    """Some of the values that were dealt, and their bytes."""

    parts: Parts
    size: int


class Parts:
    """A back end provides `map`, `derive`, `only` and `joined`."""

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        """`work(value, *arguments)` for every value, in a fixed order."""
        raise NotImplementedError

    def derive(self, work: Work, *arguments: Any) -> Parts:
        """Runs `work` on each part, and keeps the results as parts where the values lie."""
        raise NotImplementedError

    def only(self, wanted: list[bool]) -> Parts:
        """The parts that are marked. Those past the end of `wanted` are not."""
        raise NotImplementedError

    def joined(self, piles: list[Any]) -> Parts:
        """A part for each of these parts of the same back end, which is the list of their values."""
        raise NotImplementedError

    @staticmethod
    def of(*values: Any) -> Parts:
        """Values that the caller has, as parts."""
        return MemoryParts(list(values))

    @property
    def single(self) -> Any | None:
        """The only value, for work that is quicker without passes. None unless it can be had at no cost."""
        return None

    def all_at_once(self, what: str = "this method", remedy: str = "use fewer rows") -> Any:
        """The only value, for `what` cannot be done in passes. If there are several, that is refused."""
        if (value := self.single) is None:
            raise needs_all_rows(what, remedy)
        return value

    @property
    def room(self) -> Room:
        return Room(current_job().memory_limit, 1)

    def through(self, work: Work, *arguments: Any) -> Parts:
        """Gives the parts that `derive` would, for work that is quicker to repeat in each pass than to keep."""
        return _Through(self, work, arguments)

    def each(self, work: Work, *arguments: Any) -> Iterator[Any]:
        """Yields the result of `work` on each part, for results that are too large to hold together."""
        return iter(self.map(work, *arguments))

    def first(self, work: Work, *arguments: Any) -> Any:
        return self.only([True]).map(work, *arguments)[0]

    def deal(self, split: Callable[..., dict[int, Any]], *arguments: Any) -> dict[int, Pile]:
        """Piles in ascending order, where `split(value, *arguments)` gives each pile's share of a value."""
        dealt = self.derive(split, *arguments)
        sizes = dealt.map(_sizes_of_shares)
        piles = {}
        for number in sorted(set().union(*sizes)):
            shares = dealt.only([number in own for own in sizes]).derive(getitem, number)
            piles[number] = Pile(shares, sum(own.get(number, 0) for own in sizes))
        return piles


def _sizes_of_shares(shares: dict[int, Any]) -> dict[int, int]:
    return {number: share.nbytes for number, share in shares.items()}


def unchanged(value: Any) -> Any:
    return value


@dataclass
class MemoryParts(Parts):
    values: list[Any]

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        return parallel_map(lambda value: work(value, *arguments), self.values)

    def derive(self, work: Work, *arguments: Any) -> MemoryParts:
        return MemoryParts(self.map(work, *arguments))

    def through(self, work: Work, *arguments: Any) -> MemoryParts:
        """A lone part skips the threads, whose bookkeeping adds up over thousands of small groups."""
        return (
            MemoryParts([work(self.values[0], *arguments)]) if len(self.values) == 1 else self.derive(work, *arguments)
        )

    def only(self, wanted: list[bool]) -> MemoryParts:
        return MemoryParts(list(compress(self.values, wanted)))

    def joined(self, piles: list[MemoryParts]) -> MemoryParts:
        return MemoryParts([pile.values for pile in piles])

    @property
    def single(self) -> Any | None:
        return self.values[0] if len(self.values) == 1 else None


@dataclass
class _Through(Parts):
    source: Parts
    work: Work
    arguments: tuple

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        return self.source.map(_both, self.work, self.arguments, work, arguments)

    def derive(self, work: Work, *arguments: Any) -> Parts:
        return self.source.derive(_both, self.work, self.arguments, work, arguments)

    def each(self, work: Work, *arguments: Any) -> Iterator[Any]:
        return self.source.each(_both, self.work, self.arguments, work, arguments)

    def only(self, wanted: list[bool]) -> Parts:
        return _Through(self.source.only(wanted), self.work, self.arguments)


def _both(value: Any, first: Work, first_arguments: tuple, second: Work, second_arguments: tuple) -> Any:
    return second(first(value, *first_arguments), *second_arguments)
