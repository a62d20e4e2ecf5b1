"""The columns by which the rows of `subgroups` and `drivers` are not independent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.together import Identifiers
from duckmine.plan.call import Call
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc

if TYPE_CHECKING:
    from duckmine.kernels.segments.clusters import DependentRows
    from duckmine.kernels.segments.search import SegmentSearch

_LEAST_REPEATED_SHARE = 0.2


def clusters_of(
    call: Call, search: SegmentSearch, features: FeatureSet, identifiers: Identifiers
) -> list[DependentRows]:
    """Those that the call names, or else of each column that has many values, each on rows that are alike.

    A product is no cluster just because it sets the price: it must also lie within a feature's levels. A day always is.
    """
    from duckmine.kernels.segments.clusters import DependentRows, are_alike, features_around, ranks_within_sides

    if identifiers.given:
        return [DependentRows(*_coded(values), search.values, search.is_after) for values in identifiers.values.T]
    columns = [*call["features"].columns, *call["together"].columns]
    are_categories = [*features.categorical, *(column.is_text for column in call["together"].columns)]
    found, ranks = [], None
    for index, values in enumerate([*features.values.T, *identifiers.values.T]):
        checkpoint()
        if not _has_many_repeated(values):
            continue
        codes, count = _coded(values)
        is_time = columns[index].is_moment
        is_ordered = not (is_time or are_categories[index])
        ranks = ranks_within_sides(search.means, search.is_after) if ranks is None else ranks
        if not any(are_alike(codes, count, each, is_ordered) for each in (ranks, 1.0 * search.is_after)):
            continue
        within = None if is_time else features_around(codes, count, search.features)
        if within is None or within:
            found.append(DependentRows(codes, count, search.values, search.is_after, within, own_feature=index))
    return found


def _coded(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Codes in the order of the values, and their count. Each missing value gets one of its own."""
    is_missing = np.isnan(values)
    coded = pa.array(np.where(is_missing, 0, values) + 0.0).dictionary_encode()
    ranks = pc.rank(coded.dictionary).to_numpy().astype(np.int64) - 1
    codes = ranks[coded.indices.to_numpy()]
    codes[is_missing] = len(ranks) + np.arange(is_missing.sum())
    return codes, len(ranks) + int(is_missing.sum())


def _has_many_repeated(values: np.ndarray) -> bool:
    from duckmine.kernels.segments.clusters import LEAST_CLUSTERS

    _, sizes = np.unique(values, return_counts=True, equal_nan=False)
    repeated = sizes[(sizes > 1) & (sizes < len(values) / 4)]
    return len(repeated) >= LEAST_CLUSTERS and repeated.sum() >= _LEAST_REPEATED_SHARE * len(values)
