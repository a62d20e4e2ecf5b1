"""From the rows of a call to its search, and from the segments that it finds to the result's columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from duckmine.encode.arrow import Columns
from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.together import Identifiers
from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np
from duckmine.segments.conditions import BinnedColumn, binned
from duckmine.segments.dependence import clusters_of

if TYPE_CHECKING:
    from duckmine.kernels.segments.search import Dependence, Segment, SegmentSearch

_NEAR_COPY = 0.5


def binned_columns(call: Call, features: FeatureSet) -> list[BinnedColumn]:
    from duckmine.kernels.segments.search import map_over

    def bin_one(index: int) -> BinnedColumn:
        values = np.ascontiguousarray(features.values[:, index])
        return binned(call["features"].columns[index], values, features.levels[index])

    return map_over(len(features), bin_one, range(len(features.names)))


def without_rounding(values: np.ndarray, column: Column) -> np.ndarray:
    """Values that differ only in their last digits, as a total over a quantity may, are one constant."""
    tolerance = 1e-6 if column.type == "FLOAT" else 1e-12
    low, high = values.min(), values.max()
    return np.full(len(values), low) if high - low <= tolerance * abs(high) else values


def with_clusters(
    search: SegmentSearch, call: Call, features: FeatureSet, identifiers: Identifiers, *others: Dependence
) -> SegmentSearch:
    search.clusters = lambda: [*clusters_of(call, search, features, identifiers), *others]
    return search


def described(segments: list[Segment], columns: list[BinnedColumn]) -> dict[str, list]:
    """The lower end of a range comes before its upper end."""
    worded = [
        [columns[feature].worded(kind, bin) for feature, kind, bin in sorted(own, key=lambda c: (c.feature, -c.kind))]
        for _, _, own in segments
    ]
    return {
        "conditions": [[text for text, _ in own] for own in worded],
        "filter": [" AND ".join(sql for _, sql in own) for own in worded],
    }


def with_those_of_sums(search: SegmentSearch, segments: list[Segment], of_sums: list[Segment]) -> list[Segment]:
    """Those of a summed table come first, since each of its rows was compared with itself."""
    members = [search.rows_of(segment.conditions) for segment in of_sums]

    def is_new(segment: Segment) -> bool:
        rows = search.rows_of(segment.conditions)
        return all((rows & other).sum() <= _NEAR_COPY * (rows | other).sum() for other in members)

    return of_sums + list(filter(is_new, segments)) if of_sums else segments


def of_a_breakdown(
    parts: list[Segment],
    standing_out: int,
    figures: dict[str, np.ndarray],
    columns: list[BinnedColumn],
    top: int,
    statistic: str,
) -> Columns:
    """The `top` parts, of which the first are `standing_out`, and rows for the rest."""
    features = np.array([part.conditions[0].feature for part in parts], np.int64)
    stands_out = np.arange(len(parts)) < standing_out
    order = _order_of(figures["contribution"], stands_out, features)
    figures = {name: values[order] for name, values in figures.items()}
    result = described([parts[place] for place in order[:top]], columns)
    result |= {name: values[:top].tolist() for name, values in figures.items()}
    result["stands_out"] = stands_out[order[:top]].tolist()
    names = [each.column.name for each in columns]
    for row in _rests_of(figures, features[order], result["filter"], names, statistic == "sum"):
        for name, values in result.items():
            values.append(row.get(name, False))
    return {**result, "rank": np.arange(1, len(result["filter"]) + 1)}


def _order_of(contributions: np.ndarray, stands_out: np.ndarray, features: np.ndarray) -> np.ndarray:
    """First a part that makes most of its feature's movement, then the findings, then the others by size."""
    sizes = abs(contributions) / (abs(contributions).max(initial=0) or 1)
    dominates = (sizes > 2 / 3 * np.bincount(features, sizes)[features]) & (np.bincount(features)[features] > 3)
    return np.lexsort([np.where(stands_out, 0, -sizes.round(10)), ~stands_out, ~dominates])


def _rests_of(
    figures: dict[str, np.ndarray], features: np.ndarray, filters: list[str], names: list[str], is_sum: bool
) -> list[dict[str, Any]]:
    """For each feature of which only some parts are listed, one row for its other parts.

    `figures` and `features` are those of all parts. The first ones are listed, and have those `filters`.
    """
    is_listed = np.arange(len(features)) < len(filters)
    rows = []
    for feature in np.intersect1d(features[is_listed], features[~is_listed]):
        listed, others = (np.flatnonzero((features == feature) & side) for side in (is_listed, ~is_listed))
        row = {name: figures[name][others].sum() for name in figures}
        for side in ("before", "after"):
            row[f"value_{side}"] = _value_of(figures, side, others, is_sum)
            row[f"rest_{side}"] = _value_of(figures, side, listed, is_sum)
        in_listed = " OR ".join(filters[part] for part in listed)
        rows.append(row | {"conditions": [f"{names[feature]} is any other"], "filter": f"({in_listed}) IS NOT TRUE"})
    return rows


def _value_of(figures: dict[str, np.ndarray], side: str, parts: np.ndarray, is_sum: bool) -> float:
    total = figures[f"sum_{side}"][parts].sum()
    weight = figures[f"weight_{side}"][parts].sum()
    if is_sum:
        return total
    return total / weight if weight else np.nan
