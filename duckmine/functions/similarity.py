"""Distances between rows, and what follows from a row's neighbours."""

from __future__ import annotations

from duckmine.declare import (
    REASONS,
    Call,
    Columns,
    Count,
    Groups,
    Ids,
    Like,
    NonNegative,
    OutlierPoints,
    Points,
    ReasonCount,
    Reference,
    as_reasons,
    np,
    pa,
    reasons_if_asked,
    require_memory,
    row_function,
    summary_function,
)

# A row of results as arrays, as Arrow data, and in DuckDB.
_RESULT_BYTES = 100


@summary_function(
    returns={"a": Like("id"), "b": Like("id"), "distance": "DOUBLE"},
    example="WITH few AS (FROM customers WHERE id <= 4)\n"
    "FROM distances('few', ['age', 'income', 'region'], 'id', metric := 'gower')",
)
def distances(points: Points, id: Ids, groups: Groups) -> Columns:
    """Gives the distance of every pair of rows, as `a`, `b` and `distance`. Each pair comes once, with `a < b`.

    `id` names a column that tells the rows apart. n rows make n (n - 1) / 2 pairs, so for a large table use
    `neighbors`.
    """
    from duckmine.kernels.hierarchies.pair_list import all_pairs

    groups.require(2, "a pair")
    counts = groups.sizes * (groups.sizes - 1) // 2
    require_memory(int(counts.sum()) * _RESULT_BYTES, f"{counts.sum():,} pairs", "use neighbors, by or fewer rows")
    order = _order_of_id(id, groups)
    space, ids = points.space(order), id.text(id.codes[order])
    are_numbers = ids.type == pa.int64()
    a, b, lengths = all_pairs(space, groups.offsets, np.array(ids) if are_numbers else np.arange(len(ids)))
    return {
        "group": np.repeat(np.arange(len(groups), dtype=np.int32), counts) if groups.grouped else None,
        "a": a if are_numbers else ids.take(a),
        "b": b if are_numbers else ids.take(b),
        "distance": pa.array(lengths),  # none is NaN, so none need be looked for
    }


@summary_function(
    returns={"id": Like("id"), "neighbor": Like("id", learned=True), "rank": "INTEGER", "distance": "DOUBLE"},
    example="FROM neighbors('customers', ['age', 'income'], 'id', k := 3, standardize := true) LIMIT 6",
)
def neighbors(points: Points, id: Ids, groups: Groups, k: Count = 5, reference: Reference | None = None) -> Columns:
    """Finds the `k` nearest other rows of each row, as `id`, `neighbor`, `rank` (from 1) and `distance`.

    `id` names a column that tells the rows apart. The search is exact. Of equally near rows the lower id comes
    first, and where there are fewer than `k` other rows, all of them are listed. With `reference`, the neighbours
    are rows of that table, which has the column `id` too.
    """
    from duckmine.kernels.similarity.copies import nearest_rows
    from duckmine.kernels.space.search_space import in_safe_units

    order, offsets = _order_of_id(id, groups), groups.offsets
    ids = candidates = id.text(id.codes[order])
    group_of_row = np.repeat(np.arange(len(groups)), groups.sizes)
    if reference is None:
        groups.require(2, "a neighbour")
        k = max(1, min(k, int(groups.sizes.max()) - 1))
        space, exponents = in_safe_units(points.space(order), offsets)
    else:
        k, offsets = min(k, int(reference.groups.sizes.max())), reference.offsets_with(groups)
        known_order = _order_of_id(reference["id"], reference.groups)
        candidates = reference["id"].text(reference["id"].codes[known_order])
        space = reference["points"].followed_by(points).space(np.append(known_order, len(known_order) + order))
        space, exponents = in_safe_units(space, offsets[[0, -1]])
        exponents = exponents.repeat(len(groups))
    require_memory(len(ids) * k * _RESULT_BYTES, f"{k:,} neighbours for each of {len(ids):,} rows", "lower k")
    nearest = nearest_rows(space, offsets, k, has_new_rows=reference is not None)
    with np.errstate(over="ignore"):
        lengths = np.ldexp(nearest.distances, -exponents[group_of_row, None])
    found = nearest.rows >= 0
    rows, ranks = np.nonzero(found)
    return {
        "group": group_of_row[rows],
        "id": ids.take(rows),
        "neighbor": candidates.take(nearest.rows[found]),
        "rank": ranks + 1,
        "distance": lengths[found],
    }


@row_function(
    adds={"lof_score": "DOUBLE", "reasons": REASONS},
    example="FROM lof_score('customers', ['age', 'income'], standardize := true) ORDER BY lof_score DESC, id LIMIT 5",
    finish=reasons_if_asked,
)
def lof_score(
    call: Call,
    points: OutlierPoints,
    groups: Groups,
    k: Count = 20,
    reference: Reference | None = None,
    reasons: ReasonCount | None = None,
) -> Columns:
    """Adds `lof_score`, the local outlier factor: about 1 inside a cluster, and higher the more isolated the row.

    It compares the density around a row with that around its `k` nearest neighbours. All rows tied at the k-th
    distance count. Where copies make that distance 0, it is the distance to the nearest different point, so
    scores are always finite. In a group of n <= k rows, k is n - 1. Values that are equal to 12 digits are equal.

    With `reference`, each row is judged by the rows of that table alone. `reasons := 3` adds `reasons`, a list of the
    three features that set the row furthest from its neighbours: `feature`, `value`, the neighbours' `typical` value,
    and the feature's `share` of the distance.
    """
    from duckmine.kernels.similarity.lof import local_outlier_factors, novelty_factors

    known = reference.groups if reference else groups
    is_scored = np.repeat(known.require(2, "a neighbour"), groups.sizes)
    k, offsets = min(k, int(known.sizes.max())), groups.offsets
    if reference:
        points, offsets = reference["points"].followed_by(points), reference.offsets_with(groups)
    factors = novelty_factors if reference else local_outlier_factors
    scores = factors(points.space(), offsets, k, _rounding(points))
    scores[~is_scored] = np.nan
    if not reasons:
        return {"lof_score": scores, "reasons": pa.nulls(len(scores))}
    return {"lof_score": scores, "reasons": _reasons(call, points, offsets, k, is_scored)}


def _reasons(call: Call, points: Points, offsets: np.ndarray, k: int, is_scored: np.ndarray) -> pa.Array:
    """For the last rows of the points: all of them, or those that follow a reference's."""
    from duckmine.kernels.similarity.differences import differences_from_neighbors

    features, first = points.features.with_terms_as_columns(), len(points) - len(is_scored)
    coordinates = features.values.copy()
    if points.center is not None and points.scale is not None:
        center, scale = (part.repeat(np.diff(offsets), axis=0) for part in (points.center, points.scale))
        coordinates[:, : center.shape[1]] = (features.values[:, : center.shape[1]] - center) / scale
    typical, weights = differences_from_neighbors(
        points.space(), offsets, first, k, features.values, coordinates, features.categorical
    )
    weights[~is_scored] = np.nan
    return as_reasons(call, features[first:], typical, weights)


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
    from duckmine.kernels.similarity.dbscan import density_clusters

    return {"cluster": density_clusters(points.space(), groups.offsets, eps * (1 + _rounding(points)), min_points)}


def _order_of_id(ids: Ids, groups: Groups) -> np.ndarray:
    """The rows, sorted by id within each group."""
    return np.argsort(np.repeat(np.arange(len(groups)), groups.sizes) << 32 | ids.codes)


def _rounding(points: Points) -> float:
    """The share by which equal distances may come to differ because the values were rescaled or normalised."""
    if points.metric == "haversine":
        return 1e-9
    return 1e-11 if points.metric == "cosine" or points.scale is not None else 0.0
