import itertools

import numpy as np
import pyarrow as pa
import pytest
from duckdb import Error
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

LINKAGES = ["single", "complete", "average", "pairwise_median", "centroid", "ward", "ward_d", "mcquitty", "wpgmc"]
R_NAMES = {"ward": "ward.D2", "wpgmc": "median"}
SCIPY_NAMES = {"mcquitty": "weighted", "wpgmc": "median"}
ARRESTS = "'usarrests', ['Murder', 'Assault', 'UrbanPop', 'Rape'], standardize := true"


def load(con, values, **extra):
    """The table `points`, with `id` and the list column `x`."""
    values = np.asarray(values, float).reshape(len(values), -1)
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    con.execute("DROP TABLE IF EXISTS points")
    con.from_arrow(pa.table({"id": np.arange(len(values)), "x": lists, **extra})).create("points")
    return values


def column(con, query):
    return [row[0] for row in con.sql(query).fetchall()]


def merges(con, options, features="'x'"):
    """Each merge in order, as its two nodes (from 0) and its height."""
    return con.sql(
        f"""WITH tree AS (FROM hclust_tree('points', {features}, 'id', {options}))
        SELECT min(child.node) - 1, max(child.node) - 1, tree.height
        FROM tree JOIN tree child ON child.parent = tree.node GROUP BY tree.node, tree.height ORDER BY tree.node"""
    ).fetchall()


def by_definition(linkage, distances, a, b):
    """The distance between two clusters, each a dict of its rows' weights, which halve at every merge."""
    if linkage in {"single", "complete", "pairwise_median"}:
        return {"single": np.min, "complete": np.max}.get(linkage, np.median)(distances[np.ix_(list(a), list(b))])
    u, v = np.zeros((2, len(distances)))
    for shares, cluster in ((u, a), (v, b)):
        shares[list(cluster)] = list(cluster.values()) if linkage in {"mcquitty", "wpgmc"} else 1 / len(cluster)
    if linkage in {"average", "mcquitty"}:
        return u @ distances @ v
    power = 1 if linkage == "ward_d" else 2
    between_centres = max(0, -(u - v) @ distances**power @ (u - v) / 2)
    return (between_centres * (2 / (1 / len(a) + 1 / len(b)) if "ward" in linkage else 1)) ** (1 / power)


def assert_valid(steps, linkage, distances):
    """Every merge joins two clusters that are as close as any, at their distance."""
    clusters = {row: {row: 1.0} for row in range(len(distances))}
    gaps = {(a, b): distances[a, b] for a, b in itertools.combinations(clusters, 2)}
    for node, (a, b, height) in enumerate(steps, len(distances)):
        assert [gaps[a, b], min(gaps.values())] == pytest.approx([height, height], abs=1e-6)
        union = {row: weight / 2 for row, weight in (clusters.pop(a) | clusters.pop(b)).items()}
        gaps = {pair: gap for pair, gap in gaps.items() if a not in pair and b not in pair}
        gaps |= {(other, node): by_definition(linkage, distances, rows, union) for other, rows in clusters.items()}
        clusters[node] = union
    assert len(clusters) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_each_merge_is_a_closest_pair_among_many_ties(con, linkage, metric):
    for seed, (width, levels) in enumerate([(1, 12), (2, 4), (3, 3), (6, 2)]):
        values = load(con, np.random.default_rng(seed).integers(levels, size=(30, width)))
        steps = merges(con, f"linkage := '{linkage}', metric := '{metric}'")
        assert_valid(steps, linkage, cdist(values, values, metric.replace("manhattan", "cityblock")))


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "matching", "gower"])
def test_other_metrics_default_to_average_linkage(con, metric):
    values = load(con, np.c_[np.ones(30), np.random.default_rng(0).integers(2, size=(30, 5))])
    distances = cdist(values, values, metric if metric in {"cosine", "jaccard"} else "hamming")
    assert_valid(merges(con, f"metric := '{metric}'"), "average", distances)


def test_gower_with_gaps_and_categories_equals_rs_distances(con, shared):
    shared("data/titanic_mixed.csv", "expected/titanic_mixed_gower.csv")
    con.execute("CREATE TABLE points AS FROM titanic_mixed; ALTER TABLE points RENAME PassengerId TO id")
    a, b, distance = np.transpose(con.sql("FROM titanic_mixed_gower").fetchall())
    distances = np.zeros((40, 40))
    distances[a.astype(int) - 1, b.astype(int) - 1] = distance
    assert_valid(merges(con, "metric := 'gower', categorical := 'Pclass'", "'*'"), "average", distances + distances.T)


def test_rows_of_zeros_are_at_cosine_distance_one(con):
    load(con, [(0, 0), (0, 0), (1, 0), (3, 0)])
    assert [height for _, _, height in merges(con, "metric := 'cosine'")] == [0, 0, 1]


def test_many_groups_of_every_size_equal_separate_runs(con):
    groups = np.repeat(np.arange(40), np.arange(40) * 3 + 3)
    values = load(con, np.random.default_rng(4).normal(size=(len(groups), 2)), g=groups)
    clusters = np.array(column(con, "SELECT cluster FROM hclust('points', 'x', 3, by := 'g')"))
    for group in range(40):
        expected = hierarchy.cut_tree(hierarchy.linkage(values[groups == group], "ward"), 3).ravel()
        assert adjusted_rand_score(clusters[groups == group], expected) == 1


@pytest.mark.parametrize("linkage", ["ward", "pairwise_median"])
def test_sparse_features(con, linkage):
    values = load(con, np.random.default_rng(0).integers(3, size=(30, 3)))
    con.execute(
        """CREATE OR REPLACE TABLE points AS SELECT id, map_from_entries(
            [(i::VARCHAR, x[i]) FOR i IN [1, 2, 3] IF x[i] > 0 OR id % 2 = 0]) AS x FROM points"""
    )
    assert_valid(merges(con, f"linkage := '{linkage}'"), linkage, cdist(values, values))


@pytest.mark.parametrize("linkage", [name for name in LINKAGES if name not in {"ward_d", "pairwise_median"}])
def test_a_large_tree_equals_scipys(con, linkage):
    values = load(con, np.random.default_rng(1).normal(size=(2200, 5)))
    expected = hierarchy.linkage(values, SCIPY_NAMES.get(linkage, linkage))
    np.testing.assert_allclose(merges(con, f"linkage := '{linkage}'"), expected[:, :3], rtol=1e-9)


def hard_shapes():
    random = np.random.default_rng(3)
    return {
        "copies": random.normal(size=(1200, 3))[random.zipf(1.1, 2500) % 1200],
        "one column": np.sort(random.normal(size=1500)),
        "widening gaps": np.arange(1500) ** 2.1,
        "timestamps": 1.7e9 + random.uniform(0, 1000, size=(1500, 2)),
        "64 columns": random.normal(size=(1100, 64)),
        "copies and a stray row in 20 columns": np.r_[random.normal(size=(700, 20)).repeat(2, 0)[300:], [[1e9] * 20]],
    }


@pytest.mark.parametrize("shape", hard_shapes())
@pytest.mark.parametrize("linkage", ["ward", "single"])
def test_the_spatial_tree_gives_scipys_distances_on_hard_shapes(con, monkeypatch, linkage, shape):
    monkeypatch.setattr("duckmine.kernels.hierarchies.hierarchy._most_for_matrix", lambda *_: 1)
    values = load(con, hard_shapes()[shape])
    ours = np.array(merges(con, f"linkage := '{linkage}'"))
    expected = hierarchy.linkage(values, linkage)
    np.testing.assert_allclose(ours[:, 2], expected[:, 2], rtol=1e-9)
    for k in (3, 300):
        clusters = column(con, f"SELECT cluster FROM hclust('points', 'x', {k}, linkage := '{linkage}')")
        assert adjusted_rand_score(clusters, hierarchy.fcluster(expected, k, "maxclust")) == 1


@pytest.mark.parametrize("linkage", ["ward", "single"])
def test_the_spatial_tree_merges_closest_pairs_among_many_ties(con, monkeypatch, linkage):
    monkeypatch.setattr("duckmine.kernels.hierarchies.hierarchy._most_for_matrix", lambda *_: 1)
    for seed, (width, levels) in enumerate([(1, 2), (1, 90), (2, 10), (3, 4), (7, 2), (12, 2)]):
        values = load(con, np.random.default_rng(seed).integers(levels, size=(80, width)))
        assert_valid(merges(con, f"linkage := '{linkage}'"), linkage, cdist(values, values))


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        ("hclust('wide', 'x', 3)", "use kmeans"),
        ("hclust('wide', 'x', 3, linkage := 'single')", "use kmeans"),
        ("lof_score('wide', 'x')", "use by"),
        ("lof_score('wide', 'x', metric := 'manhattan')", "use by"),
        ("dbscan('wide', 'x', 1)", "use by"),
    ],
)
def test_only_work_that_a_tree_cannot_prune_is_refused_for_its_time(con, monkeypatch, call, remedy):
    monkeypatch.setattr("duckmine.kernels.similarity.effort._STEPS_AN_HOUR", 5.625e8)
    monkeypatch.setattr("duckmine.kernels.similarity.neighbors._WORTH_TRYING", 0)
    con.execute("SET threads = 2")
    noise = np.random.default_rng(0).normal(size=(34_000, 24))
    con.register("wide", pa.table({"x": pa.FixedSizeListArray.from_arrays(noise.ravel(), 24)}))
    with pytest.raises(Error, match=f"hours of CPU time, over the limit of 32; {remedy}"):
        con.sql(f"FROM {call}").fetchall()
    correlated = np.outer(noise[:, 0], noise[0]) + noise / 1e5
    con.register("wide", pa.table({"x": pa.FixedSizeListArray.from_arrays(correlated.ravel(), 24)}))
    assert column(con, f"SELECT count(COLUMNS('cluster|lof_score')) FROM {call}") == [34_000]


@pytest.mark.parametrize("linkage", ["ward", "single"])
def test_a_large_grid_needs_no_matrix_and_ignores_row_order_and_threads(con, linkage):
    con.execute(
        """SET memory_limit = '500MB'; SET threads = 4;
        CREATE TABLE t AS SELECT range AS id, id % 300 AS x, id // 300 % 250 AS y FROM range(130_000)"""
    )
    query = f"SELECT cluster FROM hclust('t', ['x', 'y'], 500, linkage := '{linkage}') ORDER BY id"
    before = column(con, query)
    con.execute("SET threads = 1; CREATE OR REPLACE TABLE t AS FROM t ORDER BY hash(id)")
    assert column(con, query) == before
    assert before[:55_000] == before[75_000:]
    assert (np.diff(np.bincount(before)[1:]) <= 0).all()


@pytest.mark.parametrize("linkage", [name for name in LINKAGES if name != "ward_d"])
def test_usarrests_heights_and_clusters_equal_rs(con, shared, linkage):
    shared("data/usarrests.csv", "expected/usarrests_hclust_merges.csv", "expected/usarrests_hclust_k4.csv")
    method = f"method = '{R_NAMES.get(linkage, linkage)}'"
    heights = column(con, f"SELECT height FROM hclust_tree({ARRESTS}, id := 'state', linkage := '{linkage}')")
    expected = column(con, f"SELECT height FROM usarrests_hclust_merges WHERE {method} ORDER BY step")
    assert heights == pytest.approx([0] * 50 + expected, rel=1e-12)
    clusters = column(con, f"SELECT cluster FROM hclust({ARRESTS}, k := 4, linkage := '{linkage}') ORDER BY state")
    expected = column(con, f"SELECT cluster FROM usarrests_hclust_k4 WHERE {method} ORDER BY id")
    assert adjusted_rand_score(clusters, expected) == 1


@pytest.mark.parametrize("metric", ["jaccard", "manhattan", "euclidean"])
def test_airline_comments_fall_into_the_three_known_clusters(con, shared, metric):
    shared("expected/slide42_matrix.csv", "expected/slide43_clusters.csv")
    for linkage, seed in itertools.product(["single", "complete", "average", "mcquitty", "ward"], range(6)):
        options = f"metric := '{metric}', linkage := '{linkage}', seed := {seed}"
        call = f"hclust('slide42_matrix', '*', 3, exclude := 'id', {options})"
        clusters = column(con, f"SELECT cluster FROM {call}")
        assert adjusted_rand_score(clusters, column(con, "SELECT cluster FROM slide43_clusters")) == 1


@pytest.mark.parametrize("linkage", ["single", "complete", "average", "mcquitty", "centroid", "wpgmc"])
def test_a_row_halfway_between_two_clusters_joins_the_smaller(con, linkage):
    load(con, [0, 0, 0, 0, 1, 2, 2])
    for seed in range(6):
        call = f"hclust('points', 'x', 2, linkage := '{linkage}', seed := {seed})"
        assert column(con, f"SELECT cluster FROM {call}") == [1, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("linkage", LINKAGES)
def test_row_order_and_threads_change_nothing_even_where_a_cut_parts_copies(con, linkage):
    load(con, np.random.default_rng(2).integers(5, size=(200, 2)), g=np.arange(200) % 2)
    options = f"linkage := '{linkage}', by := 'g'"
    queries = [
        f"FROM hclust('points', 'x', 6, {options}) ORDER BY id",
        f"FROM hclust('points', 'x', 60, {options}) ORDER BY id",
        f"FROM hclust_tree('points', 'x', 'id', {options})",
    ]
    before = [con.sql(query).fetchall() for query in queries]
    con.execute("SET threads = 1; CREATE OR REPLACE TABLE points AS FROM points ORDER BY hash(id)")
    assert [con.sql(query).fetchall() for query in queries] == before
    assert len({(g, cluster) for _, _, g, cluster in before[1]}) == 120


def test_the_tree_numbers_leaves_by_id_and_keeps_its_type(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (10, 0), (9, 7), (100, 1), (5, NULL)) v(name, x)")
    assert con.sql("FROM hclust_tree('t', 'x', 'name', 'single')").fetchall() == [
        (1, 5, 0, 1, 9),
        (2, 4, 0, 1, 10),
        (3, 4, 0, 1, 100),
        (4, 5, 1, 2, None),
        (5, None, 6, 3, None),
    ]


def test_groups_are_clustered_apart_and_small_ones_get_null(con):
    load(con, [0, 1, 9, 5, 3, 9, 8, np.nan], g=["a", "a", "a", "b", None, None, None, None])
    assert column(con, "SELECT cluster FROM hclust('points', 'x', 2, by := 'g')") == [1, 1, 2, None, 2, 1, 1, None]
    tree = "SELECT g, node, parent, id FROM hclust_tree('points', 'x', 'id', by := 'g') WHERE node = 1 ORDER BY g"
    assert con.sql(tree).fetchall() == [("a", 1, 4, 0), ("b", 1, None, 3), (None, 1, 5, 4)]


def test_centroid_heights_can_fall_and_cuts_follow_merge_order(con):
    load(con, [(0, 0), (2, 0), (1, 1.8)])
    assert [height for _, _, height in merges(con, "linkage := 'centroid'")] == pytest.approx([2, 1.8])
    clusters = "SELECT cluster FROM hclust('points', 'x', {}, linkage := 'centroid')"
    assert column(con, clusters.format("k := 2")) == [1, 1, 2]
    assert sorted(column(con, clusters.format("height := 1.9"))) == [1, 2, 3]
    assert column(con, clusters.format("height := 2")) == [1, 1, 1]


def test_as_many_clusters_as_rows(con):
    load(con, [2, 3, 9])
    assert sorted(column(con, "SELECT cluster FROM hclust('points', 'x', 3)")) == [1, 2, 3]


@pytest.mark.parametrize(("scale", "shift"), [(1e200, 0), (1e-200, 0), (1, 1_700_000_000)])
@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_extreme_values_keep_their_heights(con, linkage, scale, shift):
    values = np.array([[0.0], [1], [3], [10]])
    load(con, values * scale + shift)
    heights = [height / scale for _, _, height in merges(con, f"linkage := '{linkage}'")]
    assert heights == pytest.approx(hierarchy.linkage(values, linkage)[:, 2], rel=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("k := 0", "k must be a whole number of 1 or more"),
        ("k := 1e9", "1000000000 .* there are 3"),
        ("height := -1", "height must be"),
        ("linkage := 'ward'", "k or height"),
        ("k := 2, height := 1", "k or height"),
        ("k := 2, linkage := 'median'", "'pairwise_median'.*'wpgmc'"),
        ("k := 2, linkage := 'nearest'", "linkage must be one of 'single'"),
    ],
)
def test_bad_arguments(con, arguments, message):
    load(con, [2, 3, 9])
    with pytest.raises(Error, match=f"hclust: .*{message}"):
        con.sql(f"FROM hclust('points', 'x', {arguments})").fetchall()


def test_a_matrix_that_cannot_fit_is_refused_but_copies_cost_nothing(con):
    con.execute("SET memory_limit = '200MB'; CREATE TABLE t AS SELECT range AS x, x % 4 AS y FROM range(100_000)")
    with pytest.raises(Error, match=r"100,000 distinct rows would need 40,000 MB.*linkage 'ward' or 'single'"):
        con.sql("FROM hclust('t', 'x', 2, linkage := 'average')").fetchall()
    sizes = "SELECT count(*) FROM hclust('t', 'y', 4, linkage := 'average') GROUP BY y, cluster"
    assert column(con, sizes) == [25_000] * 4


def test_orh_equals_rs_on_usarrests(con, shared):
    shared("data/usarrests.csv", "expected/usarrests_outliers.csv")
    scores = column(con, f"SELECT orh_score FROM orh_score({ARRESTS})")
    assert scores == pytest.approx(column(con, "SELECT orh FROM usarrests_outliers"))


def test_orh_equals_rs_on_every_price_that_is_not_repeated(con, shared):
    shared("expected/sales_scores_sample.csv")
    ours, theirs = np.transpose(
        con.sql(
            """SELECT orh_score, orh FROM orh_score('sales_scores_sample', 'Uprice', by := 'Prod')
            QUALIFY count(*) OVER (PARTITION BY Prod, Uprice) = 1"""
        ).fetchall()
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_orh_scores_copies_alike_and_a_lone_row_not_at_all(con):
    load(con, [5] * 7 + [50, 1], g=[0] * 8 + [1])
    assert column(con, "SELECT orh_score FROM orh_score('points', 'x', by := 'g')") == [0] * 7 + [0.75, None]
