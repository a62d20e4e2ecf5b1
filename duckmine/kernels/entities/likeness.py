"""Whether the rows that share a value of a column are alike, as those of one customer or one day are.

Rows with the same income are alike in whatever follows from income, and so are rows whose incomes are adjacent. What
tells of a repeated entity is that the first are more alike than the second. In geostatistics that gap is the nugget of
the variogram (Matheron 1963).
"""

from typing import NamedTuple

import numpy as np

LEAST_ENTITIES = 30
# A value such as 0 or 'unknown' that so many rows have is no entity's own.
_LARGEST_SHARE = 0.1


class Blocks(NamedTuple):
    """The `rows` in order of their value, less those where it is missing or very common. Each value is a block."""

    rows: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @property
    def are_many(self) -> bool:
        return bool(np.count_nonzero(self.sizes > 1) >= LEAST_ENTITIES)


class Likeness(NamedTuple):
    """For each response: how much less two rows of a block differ than two of adjacent blocks.

    `within` is that as a share of the latter difference, and `overall` as a share of that of any two rows.
    """

    within: np.ndarray
    overall: np.ndarray
    z: np.ndarray


def blocks_of(values: np.ndarray) -> Blocks:
    """Rows of one value keep their order."""
    rows = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    ordered = values[rows]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(rows)])
    sizes = np.diff(starts, append=len(rows))
    is_kept = sizes <= _LARGEST_SHARE * len(values)
    kept_sizes = sizes[is_kept]
    return Blocks(rows[is_kept.repeat(sizes)], kept_sizes.cumsum() - kept_sizes, kept_sizes)


def likeness_of(blocks: Blocks, responses: np.ndarray, as_one: bool = False) -> Likeness:
    """`responses` is (rows, columns), with no missing value. If `as_one`, the columns are one vector."""
    values = responses[blocks.rows]
    sizes = blocks.sizes[:, None]
    means = np.add.reduceat(values, blocks.starts) / sizes
    variances = np.maximum(np.add.reduceat(values**2, blocks.starts) / sizes - means**2, 0)
    total = 2 * values.var(axis=0)

    # Mean squared differences over all pairs of rows.
    repeated = np.flatnonzero(blocks.sizes > 1)
    inside = 2 * variances[repeated] * sizes[repeated] / (sizes[repeated] - 1)
    adjacent = np.where(repeated + 1 < len(sizes), repeated + 1, repeated - 1)
    between = variances[repeated] + variances[adjacent] + (means[repeated] - means[adjacent]) ** 2
    if as_one:
        inside, between, total = (each.sum(axis=-1, keepdims=True) for each in (inside, between, total))

    nuggets = between - inside
    nugget = nuggets.mean(axis=0)
    error = nuggets.std(axis=0) / np.sqrt(len(repeated))
    tiny = 1e-12 * total + 1e-300
    return Likeness(nugget / (between.mean(axis=0) + tiny), nugget / (total + tiny), nugget / (error + tiny))


def ranks_of(values: np.ndarray) -> np.ndarray:
    """Ranks the values from 0 to 1, with the middle rank for ties. Missing values come last."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[places]
