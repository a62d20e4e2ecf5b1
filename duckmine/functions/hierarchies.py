"""Hierarchical clustering, the outlier score that comes from it, and medoids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from duckmine.declare import (
    Call,
    Choice,
    Columns,
    Count,
    Fingerprints,
    Groups,
    Ids,
    Like,
    NonNegative,
    OutlierPoints,
    Points,
    PointSet,
    Reference,
    TooFewRows,
    UserError,
    np,
    row_function,
    summary_function,
)

if TYPE_CHECKING:
    from duckmine.kernels.hierarchies.dendrogram import Dendrogram
    from duckmine.kernels.hierarchies.ordered_points import OrderedPoints


class _LinkageChoice(Choice):
    def check(self, name: str, value: Any, call: Call) -> str:
        if str(value).lower() == "median":
            raise UserError(
                "linkage 'median' has two meanings; use 'pairwise_median' for the median of all cross pairs, "
                "or 'wpgmc' for what R and SciPy call median"
            )
        return super().check(name, value, call)


Linkage = Annotated[
    str,
    _LinkageChoice(
        "single", "complete", "average", "pairwise_median", "centroid", "ward", "ward_d", "mcquitty", "wpgmc"
    ),
]


def _distinct(points: PointSet, groups: Groups, fingerprints: np.ndarray, seed: int) -> OrderedPoints:
    from duckmine.kernels.hierarchies.ordered_points import ordered_points

    return ordered_points(points.space(), groups.offsets, fingerprints, seed)


def _dendrogram(
    points: PointSet, groups: Groups, fingerprints: np.ndarray, seed: int, linkage: str | None
) -> Dendrogram:
    from duckmine.kernels.hierarchies.hierarchy import agglomerate

    default = "ward" if points.metric == "euclidean" else "average"
    return agglomerate(_distinct(points, groups, fingerprints, seed), linkage or default)


def _only_in(groups: Groups, answered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values if answered.all() else np.ma.masked_array(values, np.repeat(~answered, groups.sizes))


def _require_one_cut(call: Call, columns: dict[str, str]) -> dict[str, str]:
    if (call["k"] is None) == (call["height"] is None):
        raise UserError("the tree is cut at either k or height; give exactly one of them, such as k := 3")
    return columns


@row_function(
    adds={"cluster": "INTEGER"},
    example="FROM hclust('customers', ['age', 'income'], k := 4, standardize := true)",
    finish=_require_one_cut,
)
def hclust(
    points: Points,
    groups: Groups,
    fingerprints: Fingerprints,
    seed: int,
    k: Count | None = None,
    height: NonNegative | None = None,
    linkage: Linkage | None = None,
) -> Columns:
    """Merges the closest clusters step by step. Adds `cluster`, numbered from 1, largest first.

    Merging stops at `k` clusters, or before the first merge above `height`; give one of the two.

    `linkage` is 'single', 'complete', 'average', 'pairwise_median' (the median of all cross pairs), 'centroid',
    'ward' (R's ward.D2), 'ward_d' (R's ward.D), 'mcquitty' or 'wpgmc' (what R and SciPy call median). The default is
    'ward' for the Euclidean metric, else 'average'. Ward and single linkage on Euclidean numbers scale to millions
    of rows; the others hold the distances between all distinct rows.
    """
    from duckmine.kernels.hierarchies.dendrogram import cut

    answered = groups.require(k or 1, f"k := {k}")
    tree = _dendrogram(points, groups, fingerprints, seed, linkage)
    return {"cluster": _only_in(groups, answered, cut(tree, k or 1, np.inf if height is None else height))}


@summary_function(
    returns={"node": "INTEGER", "parent": "INTEGER", "height": "DOUBLE", "size": "BIGINT", "id": Like("id")},
    example="FROM hclust_tree('customers', ['age', 'income'], 'id', standardize := true) ORDER BY node DESC LIMIT 5",
)
def hclust_tree(
    points: Points, id: Ids, groups: Groups, fingerprints: Fingerprints, seed: int, linkage: Linkage | None = None
) -> Columns:
    """Gives the whole tree behind `hclust`, as `node`, `parent` (NULL at the root), `height`, `size` and `id`.

    The n rows are the nodes 1 to n, in the order of the column `id`, at height 0. The merges follow in merge order,
    with a NULL `id`. `linkage` is as in `hclust`.
    """
    from duckmine.kernels.hierarchies.dendrogram import node_table

    nodes = node_table(_dendrogram(points, groups, fingerprints, seed, linkage), id.codes)
    return {**nodes, "id": id.text(nodes["id"])}


@row_function(
    adds={"orh_score": "DOUBLE"},
    example="FROM orh_score('customers', ['spend'], by := 'region') ORDER BY orh_score DESC, id LIMIT 5",
)
def orh_score(
    points: OutlierPoints, groups: Groups, fingerprints: Fingerprints, seed: int, linkage: Linkage = "ward_d"
) -> Columns:
    """Ranks outliers by hierarchical clustering (Torgo). Adds `orh_score`, from 0 to 1; higher is stranger.

    A row scores high when it belongs to a small cluster that merges with a much larger one: the score is the
    greatest (larger - smaller) / (larger + smaller) of those merges. Equal rows get equal scores. `linkage` is as
    in `hclust`.
    """
    from duckmine.kernels.hierarchies.dendrogram import size_differences

    answered = groups.require(2)
    scores = size_differences(_dendrogram(points, groups, fingerprints, seed, linkage))
    return {"orh_score": _only_in(groups, answered, scores)}


@row_function(
    adds={"cluster": "INTEGER", "is_medoid": "BOOLEAN"},
    example="FROM kmedoids('customers', ['age', 'income', 'region'], k := 4, metric := 'gower') WHERE is_medoid",
)
def kmedoids(
    points: Points, k: Count, groups: Groups, fingerprints: Fingerprints, seed: int, reference: Reference | None = None
) -> Columns:
    """Clusters around `k` typical rows, under any metric. Adds `cluster`, from 1, largest first, and `is_medoid`.

    Medoids are swapped with other rows until no swap lowers the total distance to the nearest medoid (PAM).
    Each cluster has exactly one medoid. With `metric := 'gower'` it takes numbers, categories and missing values
    together. It holds the distances between all distinct rows. With `reference`, the clusters are that table's, each
    row joins the nearest of its medoids, and `is_medoid` marks the rows at no distance from it.
    """
    from duckmine.kernels.hierarchies.medoids import medoid_clusters, nearest_medoids

    if reference is None:
        distinct = _distinct(points, groups, fingerprints, seed)
    else:
        known = reference["points"]
        distinct = _distinct(known, reference.groups, np.zeros(len(known), np.uint64), seed)
    counts = np.diff(distinct.offsets)
    if not groups.grouped and counts[0] < k:
        raise TooFewRows(k, counts[0], f"k := {k}", "distinct rows")
    cluster, is_medoid = medoid_clusters(distinct, k)
    if reference is not None:
        space = known.followed_by(points).space()
        cluster, is_medoid = nearest_medoids(space, reference.offsets_with(groups), cluster, is_medoid, k)
    return {"cluster": _only_in(groups, counts >= k, cluster), "is_medoid": _only_in(groups, counts >= k, is_medoid)}
