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
from duckmine.runtime.threads import parallel_map


@dataclass
class DiskParts(Parts):
    """Each of the `readers` gives one value. `are_large` ones fill the memory, so they are taken one at a time."""

    readers: list[Callable[[], Any]]
    are_large: bool = False

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        if self.are_large:
            return list(self.each(work, *arguments))
        return parallel_map(lambda read: work(read(), *arguments), self.readers)

    def each(self, work: Work, *arguments: Any) -> Iterator[Any]:
        if not self.are_large and work is not unchanged:  # on all threads, and then read back in turn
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
            piles[number] = Pile(DiskParts([share.read for share in shares]), sum(sizes))
        return piles

    def joined(self, piles: list[DiskParts]) -> DiskParts:
        return DiskParts([partial(pile.map, unchanged) for pile in piles], are_large=True)
