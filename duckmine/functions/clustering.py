"""k-means, and the functions that judge and describe clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from duckmine.declare import (
    Columns,
    Count,
    Groups,
    Ids,
    Labels,
    Like,
    Parts,
    PointSet,
    TooFewRows,
    lists,
    np,
    pa,
    parallel_map,
    require_memory,
    row_function,
    summary_function,
    up_to,
)
from duckmine.models.methods.kmeans_options import (
    ClusteredPoints,
    Init,
    MeanPoints,
    Restarts,
    cluster_groups,
    cluster_parts,
    settings_of,
    source_units,
)

MaxK = Annotated[int, up_to(100, least=2)]

_SAMPLE = 20_000


def _kmeans_in_passes(
    parts: Parts, points: PointSet, seed: int, k: int | None, init: Any, restarts: int | None, max_iter: int
) -> Callable[..., Columns]:
    return cluster_parts(parts, points, k, init, restarts=restarts, max_iter=max_iter, seed=seed)


@row_function(
    adds={"cluster": "INTEGER", "centroid_distance": "DOUBLE"},
    in_passes=_kmeans_in_passes,
    example="FROM kmeans('customers', ['age', 'income'], k := 4, standardize := true)",
)
def kmeans(
    points: MeanPoints,
    groups: Groups,
    seed: int,
    k: Count | None = None,
    init: Init | None = None,
    restarts: Restarts | None = None,
    max_iter: Count = 300,
) -> Columns:
    """Splits the rows into `k` clusters around their means. Adds `cluster` and `centroid_distance`.

    Clusters are numbered from 1, largest first. `metric` is 'euclidean' or 'cosine'. The best of `restarts`
    k-means++ runs wins; by default there are 2 to 64, more the smaller the data. A run ends when the centres stop
    moving, or after `max_iter` moves. With `standardize := true` it takes categories too, as a flag for each level.

    `init` gives the start instead, and makes `k` optional. It names a column of starting labels, or is a list of
    centres in the source's units; clusters are then numbered in the labels' sort order, or in the list's.
    """
    labels, distances = cluster_groups(points, groups, k, init, restarts=restarts, max_iter=max_iter, seed=seed)
    labels += 1
    clusters = np.ma.array(labels, mask=np.isnan(distances)) if groups.grouped else labels
    return {"cluster": clusters, "centroid_distance": distances}


@summary_function(
    returns={
        "iteration": "INTEGER",
        "cluster": "INTEGER",
        "size": "BIGINT",
        "centroid": "DOUBLE[]",
        "sse": "DOUBLE",
        "members": Like("id", listed=True),
    },
    example="FROM kmeans_steps('customers', ['age', 'visits'], init := 'region')",
)
def kmeans_steps(
    points: MeanPoints,
    seed: int,
    k: Count | None = None,
    init: Init | None = None,
    id: Ids | None = None,
    restarts: Restarts | None = None,
    max_iter: Count = 300,
) -> Columns:
    """Shows the run that `kmeans` makes, with a row for each `iteration` (from 0) and `cluster`.

    `centroid` is the mean of the cluster's `size` rows, in the source's units. For a category, it has each level's
    share. With `id`, `members` lists the rows. `sse` adds up the squared distance from every row to the nearest
    centroid of that iteration. Without starting labels, iteration 0 shows the starting centres and the rows nearest to
    them.
    """
    from duckmine.kernels.clustering.kmeans import steps

    settings, start = settings_of(points, k, init, restarts=restarts, max_iter=max_iter, seed=seed)
    centroids, sizes, errors, members = [], [], [], []
    for centers, labels, sse in steps(points.values, points.metric, settings, start):
        centroids.append(source_units(points, centers))
        sizes.append(np.bincount(labels + 1, minlength=settings.k + 1)[1:])
        errors.append(sse)
        if id is not None:
            members.append(id.codes[np.lexsort([id.codes, labels])[np.count_nonzero(labels < 0) :]])
        held = 32 * len(errors) * (centers.size + len(labels) * bool(members))
        require_memory(held, f"listing {len(errors)} iterations", "lower max_iter or leave id out")
    size = np.concatenate(sizes)
    listed = pa.nulls(len(size)) if id is None else lists(np.append(0, size.cumsum()), id.text(np.concatenate(members)))
    return {
        "iteration": np.arange(len(size)) // settings.k,
        "cluster": np.arange(len(size)) % settings.k + 1,
        "size": size,
        "centroid": np.concatenate(centroids),
        "sse": np.repeat(errors, settings.k),
        "members": listed,
    }


@row_function(
    adds={"silhouette": "DOUBLE"},
    example="SELECT region, avg(silhouette) FROM silhouette('customers', ['age', 'income'], 'region') "
    "GROUP BY region ORDER BY region",
)
def silhouette(points: ClusteredPoints, cluster: Labels, groups: Groups) -> Columns:
    """Adds `silhouette`, from -1 to 1: how much nearer a row is to its own cluster than to the next, on average.

    `cluster` names a column of labels of any type; rows where it is NULL stay out. A row that is alone in its
    cluster gets 0. Time grows with the square of the number of distinct rows, except under 'cosine'.
    """
    from duckmine.kernels.clustering.silhouette import silhouettes

    if not groups.grouped and cluster.codes.min() == cluster.codes.max():
        raise TooFewRows(2, 1, "a silhouette", "clusters")
    return {"silhouette": silhouettes(points.space(), groups.offsets, cluster.codes[None])[0]}


@summary_function(
    returns={"k": "INTEGER", "sse": "DOUBLE", "silhouette": "DOUBLE", "best": "BOOLEAN", "sampled": "BIGINT"},
    example="FROM choose_k('customers', ['age', 'income', 'visits'], max_k := 6, standardize := true)",
)
def choose_k(
    points: MeanPoints,
    groups: Groups,
    seed: int,
    max_k: MaxK = 10,
    restarts: Restarts | None = None,
    sample: Count | None = None,
) -> Columns:
    """Runs `kmeans` for each `k` from 1 to `max_k`, or to the number of distinct rows if that is less.

    Gives its `sse` and its mean `silhouette` (NULL for k 1), and marks the highest silhouette as `best`. The
    clusters are those of all rows. Silhouettes compare every pair, so they are measured on at most `sample` rows,
    by default 20,000, and `sampled` says on how many.
    """
    from duckmine.kernels.clustering.kmeans import squared_errors
    from duckmine.kernels.clustering.silhouette import mean_silhouettes

    def run(k: int) -> tuple[np.ndarray, np.ndarray]:
        labels, distances = cluster_groups(points, replace(groups, grouped=True), k, None, restarts=restarts, seed=seed)
        return labels, np.add.reduceat(squared_errors(distances, points.metric), groups.offsets[:-1])

    require_memory(40 * max_k * len(points), "the labels for every k", "lower max_k")
    labellings, sse = map(np.array, zip(*parallel_map(run, range(1, max_k + 1)), strict=True))
    fitted = ~np.isnan(sse) & ~np.isnan(sse[1])
    if not groups.grouped and not fitted.any():
        raise TooFewRows(2, int(~np.isnan(sse[0, 0])), "choosing k", "distinct rows")
    sample = sample or _SAMPLE
    widths = mean_silhouettes(points.values, points.metric, groups.offsets, labellings, sample)
    # The tolerance keeps rounding from deciding a tie, which goes to the smaller k.
    best = (widths >= np.fmax.reduce(widths) - 1e-10).argmax(axis=0)
    group, at = np.nonzero(fitted.T)
    chosen = (at == best[group]) & (at > 0)
    figures = {"sse": sse[at, group], "silhouette": widths[at, group], "best": chosen}
    return {"group": group, "k": at + 1, **figures, "sampled": np.minimum(groups.sizes, sample)[group]}
