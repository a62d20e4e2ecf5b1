"""Drivers in a table that is already summed to one row for each combination of the features, on each side.

Such rows differ far more from each other than from their own earlier values, so they cannot be tested as two samples.
Each combination is compared with itself instead. A segment stands out if nearly all of its own moved unlike most.
"""

import numpy as np

from duckmine.kernels.segments.contrasts import CHANGED_SUM, HIGH_NUMBER
from duckmine.kernels.segments.findings import findings, search_for
from duckmine.kernels.segments.histograms import BinnedFeature
from duckmine.kernels.segments.search import Segment, SegmentSearch
from duckmine.kernels.space.row_order import row_hashes

_LEAST_PAIRS = 4
_FAR = 5  # median absolute deviations
_LEAST_MOVED = 0.85  # small sums are noisy, so in a segment of those many move far by chance, but not all one way
_ROUNDING = 1e-9


def findings_of_sums(
    search: SegmentSearch, features: np.ndarray, values: np.ndarray, max_size: int, top: int
) -> list[Segment]:
    """`features` and `values` are those of the search's rows, as given. Any other table has no findings here."""
    hashes = row_hashes(features, 0)
    some = hashes[:4096] + search.is_after[:4096]
    if len(np.unique(some)) < len(some):
        return []
    _, firsts, combinations = np.unique(hashes, return_index=True, return_inverse=True)
    places = 2 * combinations + search.is_after
    counts = np.bincount(places, minlength=2 * len(firsts)).reshape(-1, 2)
    is_paired = counts.all(axis=1)
    if counts.max() > 1 or is_paired.sum() < max(_LEAST_PAIRS, len(firsts) / 2):
        return []

    before, after = np.bincount(places, values / (abs(values).max() or 1), 2 * len(firsts)).reshape(-1, 2).T
    kept = is_paired | (search.question.kind == CHANGED_SUM)  # a sum with no row is 0
    deviations, spread = _deviations(before[kept], after[kept], search.question.is_never_negative)
    of_combinations = [BinnedFeature(bins[firsts[kept]], allowed) for bins, allowed in search.features]
    found = []
    for moved in (deviations < -_FAR * spread - _ROUNDING, deviations > _FAR * spread + _ROUNDING):
        own = search_for(of_combinations, 1.0 * moved, np.zeros(len(moved), bool), HIGH_NUMBER)
        own.is_exact = spread < _ROUNDING and len(np.unique(before)) > len(before) / 2
        candidates = own.candidates(max_size) if moved.any() else []
        as_a_whole = [each for each in candidates if moved[own.positions_of(each.conditions)].mean() >= _LEAST_MOVED]
        found += findings(own, as_a_whole, top)
    return found


def _deviations(before: np.ndarray, after: np.ndarray, in_proportion: bool) -> tuple[np.ndarray, float]:
    """How far each change is from the median one, and the median of that."""
    changes = (after - before) / np.maximum(after + before, 1e-300) if in_proportion else after - before
    deviations = changes - np.median(changes)
    return deviations, float(np.median(abs(deviations)))
