"""A step's result while SQL fetches it, a run of pages at a time and perhaps on several threads."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from duckmine.engine.spilling import Spilled, SpillFile
from duckmine.runtime.lazy import np, pa

# DuckDB asks for 2,048 pages at once. They then fill two row groups exactly, which it stores without copying again.
PAGE_ROWS = 120


class Pages:
    """The rows of `pieces`, which have `sizes` rows, in pages of `page_rows`. A piece goes once it has been read."""

    def __init__(self, pieces: Sequence[pa.Array | Spilled], sizes: list[int], page_rows: int) -> None:
        self._pieces = dict(enumerate(pieces))
        self._starts, self._unread = [0, *accumulate(sizes)], list(sizes)
        self._page_rows = page_rows

    def __len__(self) -> int:
        return -(-self._starts[-1] // self._page_rows)

    @property
    def finished(self) -> bool:
        return not self._pieces

    @property
    def in_memory(self) -> list[int]:
        return [index for index, piece in self._pieces.items() if not isinstance(piece, Spilled)]

    def spill(self, file: SpillFile) -> None:
        for index in self.in_memory:
            self._pieces[index] = file.write(self._pieces[index])

    def take(self, first: int, count: int) -> tuple[np.ndarray, pa.Array]:
        """Gives `count` pages from the `first` on, as offsets and rows. Each may be taken once."""
        offsets = np.minimum(np.arange(first, first + count + 1) * self._page_rows, self._starts[-1])
        start, stop, found = int(offsets[0]), int(offsets[-1]), []
        while start < stop:
            index = bisect_right(self._starts, start) - 1
            if isinstance(piece := self._pieces[index], Spilled):
                piece = self._pieces[index] = piece.read()
            found.append(piece[start - self._starts[index] : stop - self._starts[index]])
            start += len(found[-1])
            self._unread[index] -= len(found[-1])
            if not self._unread[index]:
                del self._pieces[index]
        return offsets - offsets[0], found[0] if len(found) == 1 else pa.concat_arrays(found)
