"""What a segment has added to a change, split into mix and rate as by Kitagawa (1955)."""

from collections.abc import Iterable

import numpy as np

from duckmine.kernels.segments.contrasts import CHANGED_SUM
from duckmine.kernels.segments.histograms import Feature
from duckmine.runtime.job import checkpoint


def effects(
    segments: Iterable[np.ndarray], values: np.ndarray, is_after: np.ndarray, kind: int
) -> dict[str, np.ndarray]:
    """The columns of `drivers`, for segments that are given as flags by row.

    Each effect holds the other at the average of before and after, so nothing is left over. For a mean, the mix is
    valued against the overall mean: more rows of a kind that is below it pull it down.
    """
    sides, totals = is_after.astype(np.int64), []
    for is_inside in segments:
        checkpoint()
        places = sides + 2 * is_inside
        totals.append([np.bincount(places, minlength=4), np.bincount(places, values, 4)])
    (rest_counts, counts), (rest_sums, sums) = np.reshape(totals, (-1, 2, 2, 2)).transpose(1, 2, 3, 0)
    with np.errstate(invalid="ignore"):
        means, rest_means = sums / counts, rest_sums / rest_counts
    before, after = np.where(counts > 0, means, means[::-1])  # a segment that is new or gone is all mix
    if kind == CHANGED_SUM:
        weights, baseline, own, rest = counts, 0.0, sums, rest_sums
    else:
        weights, own, rest = counts / (counts + rest_counts), means, rest_means
        baseline = ((sums + rest_sums) / (counts + rest_counts)).mean(axis=0)
    mix = (weights[1] - weights[0]) * ((before + after) / 2 - baseline) + 0.0
    rate = weights.mean(axis=0) * (after - before)
    return {
        "size_before": counts[0].astype(np.int64),
        "size_after": counts[1].astype(np.int64),
        "value_before": own[0],
        "value_after": own[1],
        "contribution": mix + rate,
        "mix_effect": mix,
        "rate_effect": rate,
        "rest_before": rest[0],
        "rest_after": rest[1],
    }


def without_the_calendar(
    features: list[Feature], values: np.ndarray, is_category: np.ndarray, is_after: np.ndarray
) -> list[Feature]:
    """A feature that only tells before from after, such as the date or an order number, gets no conditions."""
    kept, sides = [], is_after.astype(np.int64)
    for index, feature in enumerate(features):
        counts = np.bincount(2 * feature.bins + sides, minlength=2 * len(feature.allowed)).reshape(-1, 2)[1:]
        shared = np.count_nonzero(counts.all(axis=1))
        is_calendar = shared == 0 and counts.any(axis=0).all()
        if not is_category[index] and shared <= 1 and counts.any(axis=0).all():
            before, after = values[~is_after, index], values[is_after, index]
            is_calendar = np.nanmax(before) < np.nanmin(after) or np.nanmax(after) < np.nanmin(before)
        kept.append(feature._replace(allowed=np.zeros_like(feature.allowed)) if is_calendar else feature)
    return kept
