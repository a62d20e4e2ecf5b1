"""What each user has had, and how strongly."""

from dataclasses import dataclass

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
    late_rows: np.ndarray | None
    """How many of them are among their user's last, if the times tell."""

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
        """Rows to learn from, and the late ones or a random fifth to hold out. Only `by_row` do they share pairs."""
        if self.late_rows is not None:
            held = self.late_rows
        elif by_row:
            held = random.binomial(self.rows, _HELD_OUT)
        else:
            held = self.rows * (random.random(len(self.rows)) < _HELD_OUT)
        return self._with_rows(self.rows - held), self._with_rows(held if by_row else held * (held == self.rows))

    def _with_rows(self, rows: np.ndarray) -> "History":
        kept = np.flatnonzero(rows)
        amounts = self.amounts[kept] * (rows[kept] / self.rows[kept])
        late_rows = None if self.late_rows is None else self.late_rows[kept]
        return History(self.shape, self.users[kept], self.items[kept], rows[kept], amounts, late_rows)


def history_of(
    users: np.ndarray, items: np.ndarray, weights: np.ndarray | None, times: np.ndarray | None
) -> tuple[History, np.ndarray]:
    """Builds the history from rows of users and items that are numbered from 0 with none skipped.

    It also gives each new item's old number.
    """
    shape = int(users.max()) + 1, int(items.max()) + 1
    is_late = False if times is None else _is_late(users, times)
    keys = users.astype(np.int64) << 32 | items.astype(np.int64) << 1 | is_late
    if weights is None:
        keys = np.sort(keys)
    else:
        order = np.lexsort((weights, keys))  # so that no sum depends on the order of the rows
        keys, weights = keys[order], weights[order]
    starts = np.flatnonzero(np.diff(keys >> 1, prepend=-1))
    rows = np.diff(starts, append=len(keys))
    amounts = rows.astype(np.float64) if weights is None else _positive_sums(weights, starts)
    is_liked = amounts > 0
    if is_liked.any():
        with np.errstate(over="ignore"):
            amounts /= np.median(amounts[is_liked])

    users, items = (keys[starts] >> 32).astype(np.int32), (keys[starts] & 0xFFFFFFFF) >> 1
    old_numbers = np.argsort(-np.bincount(items[is_liked], minlength=shape[1]), kind="stable")
    new_numbers = np.argsort(old_numbers).astype(np.int32)
    # SciPy sorts each user's lines, and the values say where each came from.
    offsets = np.searchsorted(users, np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
    lines = csr_array((np.arange(len(users)), new_numbers[items], offsets), shape)
    lines.sort_indices()
    late_rows = np.add.reduceat(keys & 1, starts)[lines.data] if np.any(is_late) else None
    return History(shape, users, lines.indices, rows[lines.data], amounts[lines.data], late_rows), old_numbers


def _positive_sums(weights: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """0 for the others, and where purchases and returns cancel but for rounding, even that of a FLOAT."""
    sums, largest = np.add.reduceat(weights, starts), np.maximum.reduceat(abs(weights), starts)
    return np.where(sums > 1e-6 * largest, sums, 0)


def _is_late(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether a row is in its user's last fifth. Rows of one time stay together, and the first time is not late."""
    in_order = times[np.lexsort((times, users))]
    counts = np.bincount(users)
    firsts = counts.cumsum() - counts
    cuts = in_order[firsts + (counts * (1 - _HELD_OUT)).astype(np.int64)]
    return (times >= cuts[users]) & (times > in_order[firsts][users])
