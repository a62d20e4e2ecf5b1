"""kmeans_steps, silhouette, choose_k and cluster_profile."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import silhouette_samples, silhouette_score
from test_kmeans import blobs, kmeans, store, store_sparse


@pytest.mark.parametrize("k", [2, 3])
def test_steps_retrace_the_facility_example(con, shared, k):
    shared("data/facility.csv", "expected/slide_kmeans_trace.csv", "expected/slide_kmeans_centroids.csv")
    steps = con.sql(f"FROM kmeans_steps('facility', ['x', 'y'], {k}, 'init{k}', 'id')").df()
    expected = con.sql(f"FROM slide_kmeans_centroids JOIN slide_kmeans_trace USING (k, iteration) WHERE k = {k}")
    expected = expected.order("iteration, cluster").df()
    np.testing.assert_array_equal(steps[["iteration", "size"]], expected[["iteration", "size"]])
    np.testing.assert_allclose(np.stack(steps.centroid), expected[["x", "y"]])
    np.testing.assert_allclose(steps.sse, expected.sse_slide)
    for members, letter, assignment in zip(steps.members, expected.cluster, expected.assignment, strict=True):
        assert list(members) == [row for row, given in enumerate(assignment, 1) if given == letter]


@pytest.mark.parametrize("rows", [100, 9000])
def test_the_last_step_is_the_answer_of_kmeans_in_the_sources_units(con, rows):
    values = blobs(rows, 2, 3) * [1, 100] + 7
    arguments = f"{store(con, values)}, 3, standardize := true"
    labels, distances = kmeans(con, arguments)
    steps = con.sql(f"FROM kmeans_steps('t', {arguments})").df()
    assert list(steps) == ["iteration", "cluster", "size", "centroid", "sse"]
    assert steps.sse.is_monotonic_decreasing
    np.testing.assert_allclose(steps.sse[-3:], (distances**2).sum())
    np.testing.assert_allclose(np.stack(steps.centroid[-3:]), [values[labels == c].mean(axis=0) for c in (1, 2, 3)])


def test_steps_by_group_list_text_members_and_skip_a_small_group(con):
    store(con, [0, 1, 10, 5], name_of=["d", "c", "b", "a"], g=[1, 1, 1, 2])
    found = con.sql("FROM kmeans_steps('t', 'x0', init := [0, 9], id := 'name_of', by := 'g')").fetchall()
    assert found == [
        (1, 0, 1, 2, [0], 2, ["c", "d"]),
        (1, 0, 2, 1, [9], 2, ["b"]),
        (1, 1, 1, 2, [0.5], 0.5, ["c", "d"]),
        (1, 1, 2, 1, [10], 0.5, ["b"]),
    ]


def silhouette(con, arguments):
    return con.sql(f"SELECT silhouette FROM silhouette('t', {arguments})").df().silhouette.to_numpy()


def test_gower_silhouettes_are_rs(con, shared):
    shared("data/titanic_mixed.csv", "expected/titanic_mixed_pam.csv")
    con.execute("CREATE TABLE t AS FROM titanic_mixed JOIN titanic_mixed_pam ON id = PassengerId")
    arguments = "['Pclass', 'Sex', 'Age', 'Fare', 'Embarked'], 'cluster', metric := 'gower', categorical := 'Pclass'"
    found = con.sql(f"SELECT silhouette, our_silhouette FROM silhouette('t', {arguments}, prefix := 'our_')").df()
    np.testing.assert_allclose(found.our_silhouette, found.silhouette, atol=1e-12)


@pytest.mark.parametrize(
    ("metric", "sparse"),
    [(metric, False) for metric in ("euclidean", "manhattan", "cosine", "jaccard", "matching", "gower")]
    + [(metric, True) for metric in ("euclidean", "manhattan", "cosine", "jaccard")],
)
def test_silhouettes_follow_from_the_distances_of_all_pairs_in_each_group(con, metric, sparse):
    random = np.random.default_rng(3)
    group = random.permutation(np.repeat([0, 1, 2], [9, 70, 130]))
    values = random.integers(-2, 3, (len(group), 5)) * (random.random((len(group), 5)) < 0.4) * 1.0
    values = 1.0 * (values > 0) if metric == "jaccard" else values
    if metric == "gower":
        values[:, 1:][random.random((len(group), 4)) < 0.2] = np.nan
    labels = random.integers(0, 5, len(group))
    features = (store_sparse if sparse else store)(con, values, g=group, c=labels.astype(str))
    options = f"metric := '{metric}', by := 'g'"
    a, b, distance = (
        con.sql(f"SELECT a, b, distance FROM distances('t', {features}, 'id', {options})").fetchnumpy().values()
    )
    matrix = np.zeros((len(group), len(group)))
    matrix[a, b] = matrix[b, a] = distance
    found = silhouette(con, f"{features}, 'c', {options}")
    for rows in (group == each for each in range(3)):
        expected = silhouette_samples(matrix[np.ix_(rows, rows)], labels[rows], metric="precomputed")
        np.testing.assert_allclose(found[rows], expected, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("put", [store, store_sparse])
def test_silhouettes_of_a_large_and_a_small_group_are_scikit_learns(con, metric, put):
    values, small = blobs(2100, 9, 3), np.arange(2100) % 21 == 0
    labels = values[:, :3].argmax(axis=1)
    found = silhouette(con, f"{put(con, values, c=labels, g=small)}, 'c', metric := '{metric}', by := 'g'")
    for rows in (small, ~small):
        np.testing.assert_allclose(
            found[rows], silhouette_samples(values[rows], labels[rows], metric=metric), atol=1e-9
        )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e200, 0), (1e-200, 0), (1, 1.7e9)])
@pytest.mark.parametrize("put", [store, store_sparse])
def test_silhouettes_worked_by_hand_at_any_scale(con, scale, shift, put):
    features = put(con, np.array([[0], [1], [5], [7]]) * scale + shift, c=pa.array([1, 1, 2, None]))
    np.testing.assert_allclose(silhouette(con, f"{features}, 'c'"), [0.8, 0.75, 0, np.nan])


def test_a_million_copies_are_measured_once(con):
    con.execute("CREATE TABLE t AS SELECT range % 4 AS x, x // 2 AS c FROM range(1_000_000)")
    within = 250_000 / 499_999
    np.testing.assert_allclose(silhouette(con, "'x', 'c'")[:4], 1 - within / np.array([2.5, 1.5, 1.5, 2.5]))


def test_one_cluster_has_no_silhouette(con):
    store(con, [0, 1, 2, 2], c=[1, 1, 1, 1], d=[1, 1, 1, 2], g=[1, 1, 2, 2])
    np.testing.assert_array_equal(silhouette(con, "'x0', 'd', by := 'g'"), [np.nan, np.nan, 0, 0])
    with pytest.raises(duckdb.Error, match="at least 2 usable clusters, but there are 1"):
        silhouette(con, "'x0', 'c'")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_choose_k_scores_the_runs_of_kmeans_and_finds_the_planted_clusters(con, metric):
    values = np.repeat(np.eye(4) * 9, 60, axis=0) + np.random.default_rng(0).normal(size=(240, 4))
    features = f"{store(con, values)}, metric := '{metric}'"
    found = con.sql(f"SELECT * EXCLUDE (sampled) FROM choose_k('t', {features}, max_k := 6)").fetchall()
    assert [(k, best) for k, _, _, best in found] == [(k, k == 4) for k in range(1, 7)]
    for k, sse, width, _ in found:
        labels, distances = kmeans(con, f"{features}, k := {k}")
        assert sse == pytest.approx((2 * distances if metric == "cosine" else distances**2).sum())
        assert width == (pytest.approx(silhouette_score(values, labels, metric=metric)) if k > 1 else None)


def test_choose_k_on_a_sample_is_near_the_exact_answer_in_any_order(con):
    values = blobs(6000, 2, 3)
    values[:3000] = values[0]
    features = store(con, values)
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id)")
    exact, sampled, shuffled = (
        con.sql(f"FROM choose_k('{source}', {features}, 4, sample := {sample})").df().silhouette
        for source, sample in [("t", "NULL"), ("t", 1500), ("shuffled", 1500)]
    )
    np.testing.assert_allclose(sampled, exact, atol=0.02)
    np.testing.assert_allclose(sampled, shuffled, atol=1e-12)
    assert not sampled.equals(exact)


def test_choose_k_says_how_many_rows_its_silhouettes_are_of(con):
    con.sql("CREATE TABLE t AS SELECT range < 50 AS few, range % 7 x FROM range(30_000)")
    found = con.sql("SELECT DISTINCT few, sampled FROM choose_k('t', 'x', 3, by := 'few') ORDER BY few").fetchall()
    assert found == [(False, 20_000), (True, 50)]


def test_choose_k_stops_at_the_distinct_rows(con):
    store(con, [1, 1, 3, 3, 7, 7], g=[1, 1, 1, 1, 2, 2])
    assert con.sql("FROM choose_k('t', 'x0', by := 'g')").fetchall() == [
        (1, 1, 4, None, False, 4),
        (1, 2, 0, 1, True, 4),
    ]
    with pytest.raises(duckdb.Error, match="at least 2 usable distinct rows, but there are 1"):
        con.sql("WITH same AS (FROM t WHERE g = 2) FROM choose_k('same', 'x0')").fetchall()


def test_profile_equals_pandas_for_every_type_of_feature(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT range % 2 AS g, nullif(hash(range) % 4, 3)::VARCHAR AS "a b",
               CASE range % 7 WHEN 0 THEN NULL WHEN 1 THEN 'nan'::DOUBLE ELSE sqrt(range) END AS number,
               range % 3 = 0 AS flag, 0.1::DOUBLE AS same, [range, range % 5] AS pair,
               CASE WHEN range = 8 THEN 'rare' WHEN range % 5 > 0 THEN (range % 3)::VARCHAR END AS level,
               CASE WHEN range % 9 > 0 THEN MAP {'k' || range % 3: range / 2} END AS terms
        FROM range(200)""")
    found = con.sql("FROM cluster_profile('t', ['*'], 'a b', categorical := 'level', by := 'g')").df()
    assert list(found) == ["g", "cluster", "size", "feature", "level", "mean", "overall", "z", "n"]
    expected = []
    for g, rows in con.sql('FROM t WHERE "a b" IS NOT NULL').df().groupby("g"):
        columns = {(name, ""): rows[name] * 1.0 for name in ("number", "flag", "same")}
        columns |= {(f"pair[{i + 1}]", ""): rows.pair.str[i] * 1.0 for i in range(2)}
        columns |= {("level", each): (rows.level == each) * 1.0 for each in sorted(rows.level.dropna().unique())}
        columns["level", ""] = rows.level.isna() * 1.0
        terms = pd.DataFrame(rows.terms.dropna().to_dict()).T.fillna(0)
        columns |= {("terms", key): terms[key] for key in sorted(terms)}
        for cluster, members in rows.groupby("a b"):
            for key, column in columns.items():
                mean = column.reindex(members.index).mean()
                z = 0 if key[0] == "same" else (mean - column.mean()) / column.std()
                expected.append(
                    (g, cluster, len(members), *key, mean, column.mean(), z, column.reindex(members.index).count())
                )
    pd.testing.assert_frame_equal(found.fillna({"level": ""}), pd.DataFrame(expected, columns=found.columns), False)


@pytest.mark.parametrize("feature", ["x", "[x]", "MAP {'key': x}"])
def test_profile_keeps_its_digits_in_groups_that_lie_far_from_zero(con, feature):
    con.execute(f"""
        CREATE TABLE t AS
        SELECT [0, 1.7e9, -1.7e12][1 + range % 3] AS g, range % 4 AS c, c + hash(range) % 80 / 8 AS near,
               g + near AS x, {feature} AS far
        FROM range(300_000)""")
    rows = con.sql("SELECT g, c, near FROM t").df()
    rows["z"] = rows.groupby("g").near.transform(lambda near: (near - near.mean()) / near.std())
    found = con.sql("FROM cluster_profile('t', 'far', 'c', by := 'g')").df()
    assert list(found.z) == pytest.approx(list(rows.groupby(["g", "c"]).z.mean()), rel=1e-10)


@pytest.mark.parametrize(
    ("value", "message"), [(np.inf, "holds an infinity"), (1e200, "too large"), (1e-200, "too small")]
)
def test_profile_refuses_values_that_it_cannot_square(con, value, message):
    store(con, [0, value], c=[1, 2])
    with pytest.raises(duckdb.Error, match=f"cluster_profile: .*'x0'.*{message}"):
        con.sql("FROM cluster_profile('t', 'x0', 'c')").fetchall()


def test_a_missing_category_is_a_level_of_its_own(con):
    con.execute("""
        CREATE TABLE t AS SELECT range < 164 AS c, if(range < 2 OR NOT c, ['high', 'low'][1 + range % 2], NULL) AS band,
                                 if(band IS NULL, NULL, range) AS income FROM range(300)""")
    found = con.sql("SELECT level, mean, n FROM cluster_profile('t', ['band', 'income'], 'c') WHERE cluster").fetchall()
    assert found == [("high", 1 / 164, 164), ("low", 1 / 164, 164), (None, 162 / 164, 164), (None, 0.5, 2)]
