"""Finds the copies of rows that a join or a second load has made."""

import numpy as np

from duckmine.kernels.entities.likeness import LEAST_ENTITIES
from duckmine.kernels.space.row_order import row_hashes

_LEAST_COPIED_SHARE = 0.02
_MOST_DISAGREEMENT = 0.1  # as a share of that of any two rows


def _pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1.0)).sum())


def keys_of_copies(feature_hashes: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """A number that equal rows share, or NaN for a row that is common. None unless equal rows are too many for chance.

    Where features take few values, rows are equal by chance. Some then have no copy, or differ only in the target.
    """
    features = (feature_hashes >> 11).astype(float)
    ordered = np.sort(features)
    if np.count_nonzero(ordered[1:] == ordered[:-1]) < _LEAST_COPIED_SHARE * len(features):
        return None
    keys = (row_hashes(np.column_stack([features, targets]), 0) >> 11).astype(float)
    _, places, copies = np.unique(keys, return_inverse=True, return_counts=True)
    is_rare = copies <= max(len(keys) / 100, 4)
    if np.count_nonzero(is_rare & (copies > 1)) < min(LEAST_ENTITIES, len(copies)):
        return None
    disagreement = 1 - _pairs(copies) / _pairs(np.unique(features, return_counts=True)[1])
    by_chance = 1 - _pairs(np.unique(targets, return_counts=True)[1]) / _pairs(np.array([len(keys)]))
    if np.gcd.reduce(copies) == 1 and disagreement >= _MOST_DISAGREEMENT * by_chance:
        return None
    return np.where(is_rare[places], keys, np.nan)
