"""What a whole step gets: its rows, as parts wherever they lie."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter

from duckmine.engine.side_tables import Tables
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, unchanged

# A fit holds the rows, their encoding as arrays, and working space of about twice that.
WORKING_COPIES = 4
_WORTH_RELEASING = 128 * 2**20


def fit_in(memory: int, size: int) -> bool:
    """Whether a fit on rows of `size` bytes stays within `memory`."""
    return size * WORKING_COPIES <= memory


@dataclass
class Rows:
    """`parts` are Arrow tables. `tables` are the side tables that the plan sent beside them."""

    parts: Parts
    count: int
    tables: Tables
    known_size: int | None = None

    @property
    def size(self) -> int:
        if self.known_size is None:
            self.known_size = sum(self.parts.map(attrgetter("nbytes")))
        return self.known_size

    @property
    def are_one_part(self) -> bool:
        return self.parts.single is not None

    def require_room(self, memory: int) -> None:
        purpose = f"holding {self.count:,} rows at once"
        require_memory(self.size * WORKING_COPIES, purpose, "use fewer rows or features", memory)

    def table(self) -> pa.Table:
        """All rows at once, or a refusal if they do not fit."""
        self.require_room(current_job().memory_limit)
        return pa.concat_tables(self.parts.each(unchanged))

    def close(self) -> None:
        """Give the memory or the disk space back early."""
        is_large = self.are_one_part and self.size > _WORTH_RELEASING
        self.parts = self.parts.only([])
        if is_large:  # Arrow would keep it, where numpy cannot use it
            pa.default_memory_pool().release_unused()


def split(table: pa.Table, numbers: np.ndarray) -> dict[int, pa.Table]:
    """A copy of the rows that have each number, as `Parts.deal` takes them."""
    order = np.argsort(numbers, kind="stable")
    shares = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(table) else []
    whole = table.combine_chunks()
    return {int(numbers[rows[0]]): whole.take(rows) for rows in shares}
