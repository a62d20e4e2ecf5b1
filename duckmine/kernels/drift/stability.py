"""Whether two samples differ, from their counts in the same bins. Each row of the (features, bins) counts is a case.

A change must be both large enough to matter and too large for chance, so that neither many rows nor few raise alarms.
"""

import numpy as np
from scipy.special import chdtrc, xlogy

MOST_BINS = 41

_LARGE_PSI = 0.1  # the customary threshold
_CHANCE = 0.01
_LEAST_IN_A_BIN = 10


def pooled(new: np.ndarray, old: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts of levels, with the rare ones merged into at most `MOST_BINS` bins.

    Levels go by their count in both samples together. By that in one, the other would seem to differ from it.
    So the order that they come in, which decides ties, must not depend on the samples either.
    """
    both = new + old
    order = np.argsort(-both, kind="stable")
    size = max(both.sum() / (MOST_BINS - 1), _LEAST_IN_A_BIN)
    bins = ((both[order].cumsum() - both[order]) // size).astype(np.int64)
    return np.bincount(bins, new[order], MOST_BINS), np.bincount(bins, old[order], MOST_BINS)


def psi(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The population stability index. An empty bin counts as half a row, or as the other's share if that is less."""
    new_rows, old_rows = (counts.sum(axis=1, keepdims=True) for counts in (new, old))
    new_shares, old_shares = new / new_rows, old / old_rows
    new_shares, old_shares = (
        np.where(new > 0, new_shares, np.minimum(0.5 / new_rows, old_shares)),
        np.where(old > 0, old_shares, np.minimum(0.5 / old_rows, new_shares)),
    )
    ratios = np.divide(new_shares, old_shares, out=np.ones(new.shape), where=new + old > 0)
    return ((new_shares - old_shares) * np.log(ratios)).sum(axis=1)


def _chance_of_difference(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The G-test, with Williams's correction for small counts."""
    both, new_rows, old_rows = new + old, new.sum(axis=1), old.sum(axis=1)
    rows = new_rows + old_rows
    cells = (xlogy(new, new) + xlogy(old, old) - xlogy(both, both)).sum(axis=1)
    g = 2 * (cells + xlogy(rows, rows) - xlogy(new_rows, new_rows) - xlogy(old_rows, old_rows))
    freedom = np.maximum((both > 0).sum(axis=1) - 1, 1)
    by_bins = rows * np.divide(1, both, out=np.zeros(both.shape), where=both > 0).sum(axis=1) - 1
    correction = 1 + (rows / new_rows + rows / old_rows - 1) * by_bins / (6 * rows * freedom)
    return chdtrc(freedom, np.maximum(g, 0) / correction)


def _chance_of_shift(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The Mann-Whitney test on ordered bins, which notices a shift in fewer rows."""
    both, new_rows, old_rows = new + old, new.sum(axis=1), old.sum(axis=1)
    rows = new_rows + old_rows
    ranks = both.cumsum(axis=1) - both / 2 - rows[:, None] / 2
    variance = new_rows * old_rows * (both * ranks**2).sum(axis=1) / np.maximum(rows * (rows - 1), 1)
    return chdtrc(1, (new * ranks).sum(axis=1) ** 2 / np.maximum(variance, 1e-300))


def has_drifted(new: np.ndarray, old: np.ndarray, is_ordered: np.ndarray, chance: float = _CHANCE) -> np.ndarray:
    """The last bin has the missing values."""
    is_shifted = is_ordered & (_chance_of_shift(new[:, :-1], old[:, :-1]) < chance)
    return (psi(new, old) >= _LARGE_PSI) & (is_shifted | (_chance_of_difference(new, old) < chance))


def others_have_drifted(new: np.ndarray, old: np.ndarray, is_ordered: np.ndarray) -> np.ndarray:
    """Tests for drift without the bin that has most of a number's rows, as that of 0 may, and so hides the others."""
    is_other = 2 * old[:, :-1] <= old[:, :-1].sum(axis=1, keepdims=True)
    new, old = (np.pad(counts[:, :-1] * is_other, [(0, 0), (0, 1)]) for counts in (new, old))
    cases = np.flatnonzero(is_ordered & ~is_other.all(axis=1) & new.any(axis=1) & old.any(axis=1))
    drifted = np.zeros(len(new), bool)
    drifted[cases] = has_drifted(new[cases], old[cases], is_ordered[cases], _CHANCE / 4)
    return drifted


def share_has_changed(new: np.ndarray, new_rows: np.ndarray, old: np.ndarray, old_rows: np.ndarray) -> np.ndarray:
    """Tells whether a share has changed by five points, or by a point and a factor of two."""
    lower, higher = np.sort([new / new_rows, old / old_rows], axis=0)
    is_large = higher - lower >= np.clip(lower, 0.01, 0.05)
    counts = np.column_stack([new, new_rows - new]), np.column_stack([old, old_rows - old])
    return is_large & (_chance_of_difference(*counts) < _CHANCE)


def has_new_levels(
    unseen: np.ndarray, new_rows: np.ndarray, singles: np.ndarray, pairs: np.ndarray, old_rows: np.ndarray
) -> np.ndarray:
    """Whether more new rows have an unseen level than old rows have a level of their own.

    A level that is unseen by chance brings several rows at once, as many as the old levels of two rows suggest.
    """
    rows_at_once = 1 + new_rows / old_rows * 2 * pairs / (singles + 1)
    has_changed = share_has_changed(unseen / rows_at_once, new_rows / rows_at_once, singles, old_rows)
    return has_changed & (unseen / new_rows > singles / old_rows)
