"""Finds the huge sales that fell near a holiday by chance, and would pass for its effect."""

import numpy as np

from duckmine.kernels.time_series.panel import KINDS_OF_DAY, NO_HOLIDAY, Panel

_HUGE = 2  # times the highest value of the series' ordinary steps


def lone_sales(panel: Panel, is_sparse: np.ndarray) -> np.ndarray:
    """The rising places of huge values in sparse series, where no other in the pool lies near the same holiday."""
    if panel.holidays is None or not is_sparse.any():
        return np.zeros(0, np.int64)

    def huge_in(part: Panel, series: slice) -> np.ndarray:
        highest = part.grid.fold(np.fmax, np.where(part.holidays == NO_HOLIDAY, part.values, np.nan))
        is_huge = (part.values > _HUGE * part.grid.spread(highest)) & (part.holidays != NO_HOLIDAY)
        return panel.places_of(series).start + np.flatnonzero(is_huge)

    places = np.concatenate(panel.each_block(huge_in))
    series = panel.grid.starts.searchsorted(places, "right") - 1
    occasions = np.column_stack([panel.pools[series], panel.holidays[places] // KINDS_OF_DAY])
    _, numbers, counts = np.unique(occasions, axis=0, return_inverse=True, return_counts=True)
    return places[(counts[numbers] == 1) & is_sparse[series]]
