import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.cluster import KMeans


def store(con, values, name="t", **extra):
    """As the table `name`(id, x0, x1, ...); returns the features as SQL."""
    columns = {f"x{i}": column for i, column in enumerate(np.asarray(values, float).reshape(len(values), -1).T)}
    con.execute(f"DROP TABLE IF EXISTS {name}")
    con.from_arrow(pa.table({"id": np.arange(len(values)), **columns, **extra})).create(name)
    return str(list(columns))


def store_sparse(con, values, **extra):
    """Like `store`, with the MAP `terms` as the feature."""
    terms = [[(f"w{i:02}", row[i]) for i in np.flatnonzero(row)] for row in values]
    store(con, values, terms=pa.array(terms, pa.map_(pa.string(), pa.float64())), **extra)
    return "'terms'"


def kmeans(con, arguments, source="t"):
    found = con.sql(f"SELECT cluster, centroid_distance FROM kmeans('{source}', {arguments}) ORDER BY id").fetchnumpy()
    return found["cluster"], found["centroid_distance"]


def blobs(rows, columns, centers, seed=0):
    random = np.random.default_rng(seed)
    means = random.normal(scale=4 / np.sqrt(columns), size=(centers, columns))
    return means[random.integers(centers, size=rows)] + random.normal(size=(rows, columns))


def unit(values):
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def assert_converged(values, labels, distances, cosine=False):
    """Every row is with its nearest mean, and the largest cluster comes first."""
    values = unit(values) if cosine else values
    centers = np.array([values[labels == label].mean(axis=0) for label in range(1, labels.max() + 1)])
    table = 1 - values @ unit(centers).T if cosine else np.linalg.norm(values[:, None] - centers, axis=2)
    np.testing.assert_allclose(distances, table[np.arange(len(values)), labels - 1], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(distances, table.min(axis=1), rtol=1e-9, atol=1e-12)
    assert (np.diff(np.bincount(labels)[1:]) <= 0).all()


@pytest.mark.parametrize(("k", "optimum"), [(2, 20.4), (3, 12.75)])
def test_defaults_reach_the_optimum_of_the_facility_points_with_any_seed(con, shared, k, optimum):
    shared("data/facility.csv")
    for seed in range(5):
        _, distances = kmeans(con, f"['x', 'y'], {k}, seed := {seed}", "facility")
        assert (distances**2).sum() == pytest.approx(optimum)


@pytest.mark.parametrize(("init", "expected"), [("init2", "AAABAABBBA"), ("init3", "BBBCCBCCCA")])
def test_starting_labels_give_lloyds_end_point_in_their_sort_order(con, shared, init, expected):
    shared("data/facility.csv")
    labels, _ = kmeans(con, f"['x', 'y'], init := '{init}'", "facility")
    assert "".join("ABC"[label - 1] for label in labels) == expected


@pytest.mark.parametrize(("rows", "columns", "k"), [(300, 1, 3), (2000, 11, 7), (9000, 8, 16), (3000, 70, 33)])
@pytest.mark.parametrize("max_iter", [3, 300])
def test_given_centres_give_scikit_learns_clusters(con, rows, columns, k, max_iter):
    values = blobs(rows, columns, k)
    start = "[" + ", ".join(f"{list(map(repr, center))}::DOUBLE[]" for center in values[:k].tolist()) + "]"
    labels, distances = kmeans(con, f"{store(con, values)}, init := {start}, max_iter := {max_iter}")
    peer = KMeans(k, init=values[:k], n_init=1, max_iter=max_iter, tol=0).fit(values)
    np.testing.assert_array_equal(labels, peer.labels_ + 1)
    np.testing.assert_allclose(distances, np.linalg.norm(values - peer.cluster_centers_[peer.labels_], axis=1), 1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("rows", "columns", "k"), [(50, 2, 4), (3000, 40, 40), (9000, 3, 6)])
def test_the_answer_is_a_fixed_point(con, metric, rows, columns, k):
    values = blobs(rows, columns, k)
    assert_converged(values, *kmeans(con, f"{store(con, values)}, {k}, metric := '{metric}'"), metric == "cosine")


@pytest.mark.parametrize("shape", ["skewed", "mostly_copies", "few_far_rows"])
def test_a_sampled_start_is_as_good_as_scikit_learns_on_all_rows(con, shape):
    values = blobs(30_000, 3, 5)
    if shape == "skewed":
        values = np.exp(values)
    elif shape == "mostly_copies":
        values[:20_000] = values[np.arange(20_000) % 3]
    else:
        values[:6] = np.repeat([[900], [-900]], 3, axis=0)
    _, distances = kmeans(con, f"{store(con, values)}, 8")
    assert (distances**2).sum() < 1.01 * np.median([KMeans(8, random_state=s).fit(values).inertia_ for s in range(3)])


@pytest.mark.parametrize("rows", [40, 5000, 250_000])
@pytest.mark.parametrize("options", ["", ", standardize := true", ", metric := 'cosine'"])
def test_row_order_and_threads_change_nothing_on_a_decimal_grid(con, rows, options):
    features = store(con, np.random.default_rng(rows).integers(0, 12, (rows, 3)) / 10)
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id); SET threads = 1")
    expected = kmeans(con, f"{features}, 8 {options}")
    con.execute("SET threads = 3")
    np.testing.assert_array_equal(kmeans(con, f"{features}, 8 {options}", "shuffled"), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        "4",
        "4, metric := 'cosine'",
        "3, standardize := true, restarts := 2, max_iter := 2, seed := 5",
        "init := [[0, 1], [0, 1], [90, 9]], standardize := true",
        "init := [[0, 1], [3, 1]], metric := 'cosine'",
        "init := 'start'",
    ],
)
def test_each_group_gets_the_answer_that_it_gets_alone(con, arguments):
    random = np.random.default_rng(1)
    group = random.permutation(np.repeat(np.arange(6), [15, 30, 31, 200, 1500, 9000]))
    features = store(con, random.integers(0, 7, (len(group), 2)), g=group, start=random.integers(0, 2 + group))
    labels, distances = kmeans(con, f"{features}, {arguments}, by := 'g'")
    for each in range(6):
        con.execute(f"CREATE OR REPLACE TABLE part AS FROM t WHERE g = {each}")
        alone = kmeans(con, f"{features}, {arguments}", "part")
        np.testing.assert_array_equal((labels[group == each], distances[group == each]), alone)


def test_groups_with_too_few_distinct_rows_and_rows_with_gaps_get_null(con):
    store(con, [1, 2, 9, np.nan, 5, 5, 5, 7], g=["a", "a", "a", "a", "b", "b", "b", None])
    found = con.sql("SELECT cluster, centroid_distance FROM kmeans('t', 'x0', 2, by := 'g')").fetchall()
    assert found == [(1, 0.5), (1, 0.5), (2, 0.0)] + [(None, None)] * 5


def test_an_empty_cluster_takes_the_farthest_row(con):
    store(con, [0, 1, 10, 11])
    assert kmeans(con, "'x0', init := [0, 10, 500]")[0].tolist() == [1, 1, 2, 3]


def test_rows_without_a_starting_label_are_clustered_too(con):
    store(con, [0, 1, 10, 11], start=pa.array([10, None, 9, None]))
    assert kmeans(con, "['*'], init := 'start', exclude := 'id'")[0].tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize(("scale", "shift"), [(1e200, 0), (1e-200, 0), (1e307, 0), (1, 1.7e9), (1, -4e15)])
@pytest.mark.parametrize("features", ["'x0'", "'sparse'", "'x0', by := 'everyone'"])
def test_huge_tiny_and_distant_values(con, scale, shift, features):
    store(con, np.array([-9, -8, -7, 10, 11]) * scale + shift, "plain")
    con.execute("CREATE TABLE t AS SELECT *, MAP {'x': x0} AS sparse, 1 AS everyone FROM plain")
    labels, distances = kmeans(con, f"{features}, k := 2")
    assert labels.tolist() == [1, 1, 1, 2, 2]
    np.testing.assert_allclose(distances / scale, [1, 0, 1, 0.5, 0.5], atol=1e-12)


def test_one_absurd_value_costs_the_others_no_precision(con):
    store(con, [0.1, 0.1, 0.1, 10, 11, 1e200])
    labels, distances = kmeans(con, "'x0', 3")
    assert (labels.tolist(), distances.tolist()) == ([1, 1, 1, 2, 2, 3], [0, 0, 0, 0.5, 0.5, 0])


def test_maps_that_are_all_empty_are_refused(con):
    with pytest.raises(duckdb.Error, match="keys in the features, but there are 0"):
        kmeans(con, f"{store_sparse(con, np.zeros((3, 2)))}, 2")


def test_a_row_of_zeros_is_at_cosine_distance_1_from_the_first_centre(con):
    features = store(con, [[0, 0], [1, 0], [0, 1], [0, 3]])
    labels, distances = kmeans(con, f"{features}, 2, metric := 'cosine'")
    assert (labels.tolist(), distances.tolist()) == ([1, 2, 1, 1], [1, 0, 0, 0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("rows", [200, 9000])
def test_sparse_features_converge_as_dense_ones_do_in_any_order(con, metric, rows):
    random = np.random.default_rng(2)
    values = random.poisson(random.exponential(0.3, (4, 30))[random.integers(4, size=rows)]).astype(float)
    values[:, 0] += 1
    store_sparse(con, values, start=np.arange(rows) % 4)
    features = [f"x{i}" for i in range(30)]
    found = kmeans(con, f"'terms', 4, metric := '{metric}'")
    assert_converged(values, *found, metric == "cosine")
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id)")
    np.testing.assert_array_equal(kmeans(con, f"'terms', 4, metric := '{metric}'", "shuffled"), found)
    sparse, dense = (kmeans(con, f"{each}, init := 'start', metric := '{metric}'") for each in ("'terms'", features))
    np.testing.assert_allclose(sparse, dense)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'x0', 3", "3 usable distinct rows, but there are 2"),
        ("'x0', init := [0, 1, 2]", "3 usable distinct rows, but there are 2"),
        ("'x0', 1e9", "1000000000 usable rows, but there are 4"),
        ("'x0', 2, metric := 'cosine'", "distinct direction, but there are 1"),
        ("'x0'", "k is required"),
        ("'x0', 0", "k must be"),
        ("'x0', 2, restarts := 1e9", "restarts must be"),
        ("'x0', 3, init := [0, 1]", "init holds 2 centres"),
        ("'x0', 2, init := 'id'", "init holds 4 labels"),
        ("'x0', init := [[0, 1], [2, 3]]", "has 2 numbers, but a row has 1"),
        ("'x0', init := [[0], [2, 3]]", "init must be"),
        ("'x0', init := [0, NULL]", "init must be"),
        ("'x0', init := [0, 1.7e308], standardize := true", "too far from the rows"),
        ("'x0', init := []", "init must be"),
        ("'x0', init := 'random'", "names the column 'random'"),
        ("'x0', 2, metric := 'gower'", "metric must be"),
    ],
)
def test_errors_name_the_cause(con, arguments, message):
    store(con, [1, 1, 2, 2])
    with pytest.raises(duckdb.Error, match=f"kmeans: .*{message}"):
        kmeans(con, arguments)
