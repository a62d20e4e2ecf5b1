"""Parts that wait in a temporary file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

from duckmine.engine.spilling import Spilled, SpillFile
from duckmine.runtime.job import checkpoint
from duckmine.runtime.parts import Parts, Pile, Work, unchanged
from duckmine.runtime.threads import map_at_once


@dataclass
class DiskParts(Parts):
    """Each of the `readers` gives one value. The memory has room for the work on so many `at_once`."""

    readers: list[Callable[[], Any]]
    at_once: int

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        return map_at_once(self.at_once, lambda read: work(read(), *arguments), self.readers)

    def each(self, work: Work, *arguments: Any) -> Iterator[Any]:
        if self.at_once > 1 and work is not unchanged:  # on several threads, and then read back in turn
            yield from self.derive(work, *arguments).each(unchanged)
            return
        for read in self.readers:
            checkpoint()
            yield work(read(), *arguments)

    def derive(self, work: Work, *arguments: Any) -> DiskParts:
        file = SpillFile()
        return replace(self, readers=self.map(lambda value: file.write(work(value, *arguments)).read))

    def only(self, wanted: list[bool]) -> DiskParts:
        return replace(self, readers=list(compress(self.readers, wanted)))

    def deal(self, split: Callable[..., dict[int, Any]], *arguments: Any) -> dict[int, Pile]:
        """Each share is written by itself, so that a pile is read without the others."""
        file = SpillFile()

        def write_shares(value: Any) -> dict[int, tuple[Spilled, int]]:
            return {number: (file.write(share), share.nbytes) for number, share in split(value, *arguments).items()}

        written = self.map(write_shares)
        piles = {}
        for number in sorted(set().union(*written)):
            shares, sizes = zip(*(own[number] for own in written if number in own), strict=True)
            piles[number] = Pile(DiskParts([share.read for share in shares], self.at_once), sum(sizes))
        return piles

    def joined(self, piles: list[DiskParts]) -> DiskParts:
        return DiskParts([partial(pile.map, unchanged) for pile in piles], at_once=1)
