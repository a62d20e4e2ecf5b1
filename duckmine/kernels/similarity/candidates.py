"""Thins and sorts a list of candidates, in linear time and with few branches to mispredict."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import least, load, maximum, minimum, splat, store, total, where_below

_BUCKETS_AN_ENTRY, _CROWDED = 2, 16
_HALVINGS = 5


class Buckets(NamedTuple):
    """Working space: a copy of the `distances` and `rows`, each one's `bucket`, and the `places` of the buckets."""

    distances: np.ndarray
    rows: np.ndarray
    bucket: np.ndarray
    places: np.ndarray


def buckets_for(length: int) -> Buckets:
    places = np.empty(_BUCKETS_AN_ENTRY * length + 1, np.uint32)
    return Buckets(np.empty(length), np.empty(length, np.int32), np.empty(length, np.uint32), places)


@borrowing_kernel
def keep_nearer(distances: np.ndarray, rows: np.ndarray, count: int, wanted: int) -> tuple[int, float]:
    """Keeps those of the first `count` candidates that lie within a limit that holds `wanted` or a few more.

    Returns their number and the limit.

    The limit comes from bisection, since vectors count far quicker than anything selects.
    """
    low, high = _extent(distances, count)
    for _ in range(_HALVINGS):
        middle, within = low / 2 + high / 2, splat(0.0)
        for at in range(0, count, 8):
            within += where_below(load(distances, at), splat(middle), splat(1.0), splat(0.0))
        low, high = (low, middle) if total(within) >= wanted else (middle, high)
    kept = np.uint64(0)
    for entry in range(np.uint64(count)):
        distance = distances[entry]
        distances[kept], rows[kept] = distance, rows[entry]
        kept += np.uint64(distance <= high)
    return int(np.int64(kept)), high


@borrowing_inline
def _extent(distances: np.ndarray, count: int) -> tuple[float, float]:
    """The least and the greatest. A vector of NaN is left after the last, for which no comparison holds."""
    store(distances, count, splat(np.nan))
    lows, highs = splat(np.inf), splat(0.0)
    for at in range(0, count, 8):
        lows, highs = minimum(load(distances, at), lows), maximum(load(distances, at), highs)
    return least(lows), -least(splat(0.0) - highs)


@borrowing_kernel
def bucket_sort(distances: np.ndarray, rows: np.ndarray, wanted: int, buckets: Buckets) -> None:
    """Put the `wanted` best first, in order. Buckets of equal width leave little for an insertion sort to do."""
    places = buckets.places[: _BUCKETS_AN_ENTRY * len(distances) + 1]
    _choose_buckets(distances, len(places) - 1, buckets.bucket)
    for bucket in range(len(places)):
        places[bucket] = 0
    for entry in range(len(distances)):
        buckets.distances[entry], buckets.rows[entry] = distances[entry], rows[entry]
        places[buckets.bucket[entry]] += 1
    filled = fullest = 0
    for bucket in range(len(places)):
        size = places[bucket]
        places[bucket], filled, fullest = filled, filled + size, max(fullest, size)
    for entry in range(len(distances)):
        place = places[buckets.bucket[entry]]
        distances[place], rows[place] = buckets.distances[entry], buckets.rows[entry]
        places[buckets.bucket[entry]] = place + 1
    # Ties crowd a bucket. Shell's wider steps then keep the time from growing with its square.
    stop, step = min(len(distances), wanted + fullest), 1
    while step * _CROWDED < fullest:
        step = 3 * step + 1
    while step:
        _insertion_sort(distances, rows, np.uint64(stop), np.uint64(step))
        step //= 3


@borrowing_inline
def _choose_buckets(distances: np.ndarray, last: int, bucket: np.ndarray) -> None:
    low, high = _extent(distances, len(distances))
    scale = min(last / (high - low), 1e308)
    for entry in range(len(distances)):
        place = (distances[entry] - low) * scale
        bucket[entry] = np.int32(place if place < last else last)


@borrowing_inline
def _insertion_sort(distances: np.ndarray, rows: np.ndarray, stop: np.uint64, step: np.uint64) -> None:
    for entry in range(step, stop):
        distance, row, at = distances[entry], rows[entry], np.uint64(entry)
        while at >= step and (
            distances[at - step] > distance or (distances[at - step] == distance and rows[at - step] > row)
        ):
            distances[at], rows[at] = distances[at - step], rows[at - step]
            at -= step
        distances[at], rows[at] = distance, row
