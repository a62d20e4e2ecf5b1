"""Whether a series keeps to the local clock or to UTC, which differ once daylight saving begins or ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.encode.times import DAY, HOUR
from duckmine.runtime.lazy import np
from duckmine.time_series.steps import common_divisors, intervals_of

if TYPE_CHECKING:
    from duckmine.kernels.time_series.grid import SeriesRuns


def steps_by_local_clock(instants: np.ndarray, local: np.ndarray, rows: SeriesRuns) -> np.ndarray:
    """The series with steps of over an hour that are more even there, or as even and no rounder in UTC."""
    in_utc, by_clock = (np.gcd(common_divisors(intervals_of(each, rows), rows), DAY) for each in (instants, local))
    firsts = rows.starts[:-1]
    is_rounder_in_utc = (instants[firsts] % in_utc == 0) & (local[firsts] % by_clock != 0)
    return (by_clock > HOUR) & ((by_clock > in_utc) | ((by_clock == in_utc) & ~is_rounder_in_utc))


def seasons_by_local_clock(
    values: np.ndarray, places: np.ndarray, local_places: np.ndarray, rows: SeriesRuns, per_day: np.ndarray
) -> np.ndarray:
    """The series whose time of day says as much by the local clock: people keep to it, and the sun does not."""
    centred = values / rows.spread(rows.fold(np.maximum, np.abs(values)).clip(1e-300))
    centred -= rows.spread(rows.mean(centred))
    slots = np.minimum(per_day, rows.sizes).clip(1)
    owners = np.repeat(np.arange(len(rows)), slots)

    def explained(steps: np.ndarray) -> np.ndarray:
        labels = rows.spread(slots.cumsum() - slots) + steps % rows.spread(slots)
        sums, counts = np.bincount(labels, centred, len(owners)), np.bincount(labels, minlength=len(owners))
        return np.bincount(owners, sums**2 / counts.clip(1))

    return explained(local_places) >= explained(places)
