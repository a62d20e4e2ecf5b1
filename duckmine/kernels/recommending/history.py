"""What each user has had, and how strongly."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

_HELD_OUT = 0.2
_LARGEST_HABIT = 1e6
_STRENGTHS = 1e-6, 4.0


@dataclass
class History:
    """A line for each pair of a user and an item, in the order of both. Items are numbered from the commonest."""

    shape: tuple[int, int]
    users: np.ndarray
    items: np.ndarray
    rows: np.ndarray
    """How many rows of the source the line stands for."""
    amounts: np.ndarray
    """Their summed weight, in units of the median line's. It is 0 for an item that was returned or disliked."""

    def matrix(self, values: np.ndarray) -> csr_array:
        offsets = np.concatenate([[0], np.bincount(self.users, minlength=self.shape[0]).cumsum()])
        return csr_array((values.astype(np.float32), self.items, offsets.astype(np.int32)), self.shape)

    def strengths(self) -> csr_array:
        """Amounts count by their logarithm, so that a thousand plays of one song do not drown all others."""
        return self.matrix(np.where(self.amounts > 0, np.log2(1 + self.amounts).clip(*_STRENGTHS), 0))

    def habits(self, by_row: bool) -> csr_array:
        """How likely each item is to be taken again: in proportion to its rows if `by_row`, or else to its amount."""
        return self.matrix(self.rows * (self.amounts > 0) if by_row else self.amounts.clip(max=_LARGEST_HABIT))

    def liked(self) -> "History":
        return self if self.amounts.all() else self._with_rows(self.rows * (self.amounts > 0))

    def split(self, by_row: bool, random: np.random.Generator) -> tuple["History", "History"]:
        """Four fifths to learn from, and a fifth held out. Only `by_row` can both have the same pair."""
        if by_row:
            held = random.binomial(self.rows, _HELD_OUT)
        else:
            held = self.rows * (random.random(len(self.rows)) < _HELD_OUT)
        return self._with_rows(self.rows - held), self._with_rows(held)

    def _with_rows(self, rows: np.ndarray) -> "History":
        kept = np.flatnonzero(rows)
        amounts = self.amounts[kept] * (rows[kept] / self.rows[kept])
        return replace(self, users=self.users[kept], items=self.items[kept], rows=rows[kept], amounts=amounts)


def history_of(users: np.ndarray, items: np.ndarray, weights: np.ndarray | None) -> tuple[History, np.ndarray]:
    """From rows of users and items that are numbered from 0 with none skipped. Also, each new item's old number."""
    shape = int(users.max()) + 1, int(items.max()) + 1
    pairs = users.astype(np.int64) << 32 | items
    if weights is None:
        pairs = np.sort(pairs)
    else:
        order = np.lexsort((weights, pairs))  # so that no sum depends on the order of the rows
        pairs, weights = pairs[order], weights[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    rows = np.diff(starts, append=len(pairs))
    amounts = rows.astype(np.float64) if weights is None else np.add.reduceat(weights, starts).clip(min=0)
    is_liked = amounts > 0
    if is_liked.any():
        with np.errstate(over="ignore"):
            amounts /= np.median(amounts[is_liked])

    users, items = (pairs[starts] >> 32).astype(np.int32), pairs[starts].astype(np.int32)
    old_numbers = np.argsort(-np.bincount(items[is_liked], minlength=shape[1]), kind="stable")
    new_numbers = np.argsort(old_numbers).astype(np.int32)
    # SciPy sorts each user's lines, and the values say where each came from.
    offsets = np.searchsorted(users, np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
    lines = csr_array((np.arange(len(users)), new_numbers[items], offsets), shape)
    lines.sort_indices()
    return History(shape, users, lines.indices, rows[lines.data], amounts[lines.data]), old_numbers
