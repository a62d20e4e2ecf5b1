"""Distances between rows, and what follows from a row's neighbours."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.declare import (
    Columns,
    Count,
    Groups,
    Ids,
    Like,
    NonNegative,
    OutlierPoints,
    Points,
    np,
    pa,
    require_memory,
    row_function,
    summary_function,
)

if TYPE_CHECKING:
    from duckmine.kernels.space.metrics import Space

# A row of results as arrays, as Arrow data, and in DuckDB.
_RESULT_BYTES = 100


@summary_function(
    returns={"a": Like("id"), "b": Like("id"), "distance": "DOUBLE"},
    example="WITH few AS (FROM customers WHERE id <= 4)\n"
    "FROM distances('few', ['age', 'income', 'region'], 'id', metric := 'gower')",
)
def distances(points: Points, id: Ids, groups: Groups) -> Columns:
    """The distance of every pair of rows, as `a`, `b` and `distance`; each pair once, with `a < b`.

    `id` names a column that tells the rows apart. n rows make n (n - 1) / 2 pairs, so for a large table use
    `neighbors`.
    """
    from duckmine.kernels.linkage.pair_list import all_pairs

    groups.require(2, "a pair")
    counts = groups.sizes * (groups.sizes - 1) // 2
    require_memory(int(counts.sum()) * _RESULT_BYTES, f"{counts.sum():,} pairs", "use neighbors, by or fewer rows")
    space, codes = _in_order_of_id(points, id, groups)
    ids = id.text(codes)
    are_numbers = ids.type == pa.int64()
    a, b, lengths = all_pairs(space, groups.offsets, np.array(ids) if are_numbers else np.arange(len(ids)))
    return {
        "group": np.repeat(np.arange(len(groups), dtype=np.int32), counts) if groups.grouped else None,
        "a": a if are_numbers else ids.take(a),
        "b": b if are_numbers else ids.take(b),
        "distance": pa.array(lengths),  # none is NaN, so none need be looked for
    }


@summary_function(
    returns={"id": Like("id"), "neighbor": Like("id"), "rank": "INTEGER", "distance": "DOUBLE"},
    example="FROM neighbors('customers', ['age', 'income'], 'id', k := 3, standardize := true) LIMIT 6",
)
def neighbors(points: Points, id: Ids, groups: Groups, k: Count = 5) -> Columns:
    """The `k` nearest other rows of each row, as `id`, `neighbor`, `rank` (from 1) and `distance`.

    `id` names a column that tells the rows apart. The search is exact. Of equally near rows the lower id comes
    first, and where there are fewer than `k` other rows, all of them are listed.
    """
    from duckmine.kernels.proximity.neighbors import Search
    from duckmine.kernels.space.search_space import in_safe_units

    groups.require(2, "a neighbour")
    k = max(1, min(k, int(groups.sizes.max()) - 1))
    require_memory(len(points) * k * _RESULT_BYTES, f"{k:,} neighbours for each of {len(points):,} rows", "lower k")
    space, codes = _in_order_of_id(points, id, groups)
    space, exponents = in_safe_units(space, groups.offsets)
    search = Search(space, groups.offsets)
    nearest = search.nearest(k)
    with np.errstate(over="ignore"):
        lengths = np.ldexp(nearest.distances, -exponents[search.groups, None])
    found = nearest.rows >= 0
    (rows, ranks), ids = np.nonzero(found), id.text(codes)
    return {
        "group": search.groups[rows],
        "id": ids.take(rows),
        "neighbor": ids.take(nearest.rows[found]),
        "rank": ranks + 1,
        "distance": lengths[found],
    }


@row_function(
    adds={"lof_score": "DOUBLE"},
    example="FROM lof_score('customers', ['age', 'income'], standardize := true) ORDER BY lof_score DESC, id LIMIT 5",
)
def lof_score(points: OutlierPoints, groups: Groups, k: Count = 20) -> Columns:
    """The local outlier factor. Adds `lof_score`: about 1 inside a cluster, and higher the more isolated the row.

    It compares the density around a row with that around its `k` nearest neighbours. All rows tied at the k-th
    distance count. Where copies make that distance 0, it is the distance to the nearest different point, so
    scores are always finite. In a group of n <= k rows, k is n - 1. Values that are equal to 12 digits are equal.
    """
    from duckmine.kernels.proximity.lof import local_outlier_factors

    groups.require(2, "a neighbour")
    k = min(k, len(points))
    return {"lof_score": local_outlier_factors(points.space(), groups.offsets, k, _rounding(points))}


@row_function(
    adds={"cluster": "INTEGER"},
    example="SELECT cluster, count(*) FROM dbscan('customers', ['age', 'income'], eps := 0.15, standardize := true)\n"
    "GROUP BY cluster ORDER BY cluster",
)
def dbscan(points: Points, groups: Groups, eps: NonNegative, min_points: Count = 5) -> Columns:
    """Finds dense regions of any shape. Adds `cluster`, numbered from 1 and largest first; 0 is noise.

    A core point has at least `min_points` rows, itself included, within the distance `eps`. Core points within
    `eps` of each other share a cluster. Any other row joins its nearest core point within `eps`, or is noise.
    """
    from duckmine.kernels.proximity.dbscan import density_clusters

    return {"cluster": density_clusters(points.space(), groups.offsets, eps * (1 + _rounding(points)), min_points)}


def _in_order_of_id(points: Points, ids: Ids, groups: Groups) -> tuple[Space, np.ndarray]:
    """The points and the codes of their ids, sorted by id within each group."""
    rows = np.argsort(np.repeat(np.arange(len(groups)), groups.sizes) << 32 | ids.codes)
    return points.space(rows), ids.codes[rows]


def _rounding(points: Points) -> float:
    """The share by which equal distances may come to differ because the values were rescaled or normalised."""
    return 1e-11 if points.metric == "cosine" or points.scale is not None else 0.0
