"""What a segment has added to a change, split into mix and rate as by Kitagawa (1955)."""

from functools import cache

import numpy as np

from duckmine.kernels.segments.contrasts import CHANGED_SUM
from duckmine.kernels.segments.histograms import EQUAL, BinnedFeature
from duckmine.kernels.segments.search import Segment, SegmentSearch
from duckmine.runtime.job import checkpoint


def effects(search: SegmentSearch, segments: list[Segment], values: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `drivers`, from the `values` as they were given.

    Each effect holds the other at the average of before and after, so nothing is left over. For a mean, the mix is
    valued against the overall mean: more rows of a kind that is below it pull it down.
    """
    (rest_counts, counts), (rest_sums, sums) = _totals(search, segments, values).transpose(1, 2, 3, 0)
    with np.errstate(invalid="ignore"):
        means, rest_means = sums / counts, rest_sums / rest_counts
    before, after = np.where(counts > 0, means, means[::-1])  # a segment that is new or gone is all mix
    if search.question.kind == CHANGED_SUM:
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


def _totals(search: SegmentSearch, segments: list[Segment], values: np.ndarray) -> np.ndarray:
    """By segment, then counts or sums, then the rest or the segment, then before or after."""

    def by_label(labels: np.ndarray, count: int) -> np.ndarray:
        checkpoint()
        places = 2 * labels.astype(np.int64) + search.is_after
        return np.reshape([np.bincount(places, weights, 2 * count) for weights in (None, values)], (2, count, 2))

    @cache
    def by_level(feature: int) -> np.ndarray:
        """One pass serves all of a feature's levels, which may be thousands."""
        bins, allowed = search.features[feature]
        own = by_label(bins, len(allowed))
        return np.stack([own.sum(axis=1, keepdims=True) - own, own], axis=2)

    totals = np.empty((len(segments), 2, 2, 2))
    for own, (_, _, conditions) in zip(totals, segments, strict=True):
        feature, kind, bin = conditions[0]
        is_a_level = len(conditions) == 1 and kind == EQUAL
        own[:] = by_level(feature)[:, bin] if is_a_level else by_label(search.rows_of(conditions), 2)
    return totals


def without_the_calendar(
    features: list[BinnedFeature], values: np.ndarray, is_category: np.ndarray, is_after: np.ndarray
) -> list[BinnedFeature]:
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
