"""What a segment has added to a change, split into mix and rate as by Kitagawa (1955)."""

from functools import cache

import numpy as np

from duckmine.kernels.segments.contrasts import CHANGED_SUM
from duckmine.kernels.segments.histograms import EQUAL, BinnedFeature
from duckmine.kernels.segments.search import Segment, SegmentSearch
from duckmine.runtime.job import checkpoint


def effects(
    search: SegmentSearch, segments: list[Segment], values: np.ndarray, per: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The columns of `drivers`, from the `values` as they were given, and each side's `sum` and `weight`.

    A row weighs its `per`, or else 1. Each effect holds the other at the average of before and after, so nothing is
    left over. For a mean, the mix is valued against the overall mean: more of a kind that is below it pulls it down.
    """
    totals = _totals(search, segments, [None, per, values]).transpose(1, 2, 3, 0)
    (_, sizes), (rest_weights, weights), (rest_sums, sums) = totals
    means = sums / np.where(weights > 0, weights, np.nan)
    rest_means = rest_sums / np.where(rest_weights > 0, rest_weights, np.nan)
    before, after = np.nan_to_num(np.where(weights > 0, means, means[::-1]))  # a new or lost segment is all mix
    if search.question.kind == CHANGED_SUM:
        shares, baseline, own, rest = weights, 0.0, sums, rest_sums
        weightless = np.zeros_like(sums)
    else:
        shares, own, rest = weights / (weights + rest_weights), means, rest_means
        baseline = ((sums + rest_sums) / (weights + rest_weights)).mean(axis=0)
        weightless = sums * (weights == 0) / (weights + rest_weights)  # such as revenue where there was no visit
    mix = (shares[1] - shares[0]) * ((before + after) / 2 - baseline) + 0.0
    rate = shares.mean(axis=0) * (after - before) + weightless[1] - weightless[0]
    figures = {"contribution": mix + rate, "mix_effect": mix, "rate_effect": rate}
    by_side = {"size": sizes.astype(np.int64), "value": own, "rest": rest, "sum": sums, "weight": weights}
    for name, (of_before, of_after) in by_side.items():
        figures |= {f"{name}_before": of_before, f"{name}_after": of_after}
    return figures


def overall(search: SegmentSearch, values: np.ndarray, per: np.ndarray | None) -> np.ndarray:
    """The number for all rows, before and after."""
    sums = np.bincount(search.is_after, values)
    return sums if search.question.kind == CHANGED_SUM else sums / np.bincount(search.is_after, per)


def _totals(search: SegmentSearch, segments: list[Segment], summed: list[np.ndarray | None]) -> np.ndarray:
    """By segment, then by what is `summed` (None counts rows), then the rest or the segment, then before or after."""

    def by_label(labels: np.ndarray, count: int) -> np.ndarray:
        checkpoint()
        places = 2 * labels.astype(np.int64) + search.is_after
        rows = np.bincount(places, None, 2 * count)
        sums = [rows if each is None else np.bincount(places, each, 2 * count) for each in summed]
        return np.reshape(sums, (len(summed), count, 2))

    @cache
    def by_level(feature: int) -> np.ndarray:
        """One pass serves all of a feature's levels, which may be thousands."""
        bins, allowed = search.features[feature]
        own = by_label(bins, len(allowed))
        return np.stack([own.sum(axis=1, keepdims=True) - own, own], axis=2)

    totals = np.empty((len(segments), len(summed), 2, 2))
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
