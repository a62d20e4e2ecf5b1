import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from test_kmeans import store, store_sparse


def decompose(con, arguments, components, source="t"):
    """The scores, loadings and shares."""
    call = f"('{source}', {arguments}, components := {components})"
    scores = con.sql(f"SELECT COLUMNS('^pc') FROM pca{call} ORDER BY id").df().to_numpy()
    axes = con.sql(f"SELECT loading, variance_share FROM pca_loadings{call}").df()
    return scores, axes.loading.to_numpy(), axes.variance_share.to_numpy()


def scikit_learns(values, components):
    model = PCA(components, svd_solver="full").fit(values)
    shares = np.repeat(model.explained_variance_ratio_, values.shape[1])
    return model.transform(values), model.components_.ravel(), shares


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, rtol=1e-9)


def correlated(rows, columns):
    random = np.random.default_rng(rows)
    return random.normal(size=(rows, 3)) @ random.normal(size=(3, columns)) + random.normal(size=(rows, columns))


@pytest.mark.parametrize(("rows", "columns", "components"), [(50, 4, 4), (6, 30, 3), (300_000, 5, 2), (60, 1001, 2)])
def test_components_are_scikit_learns(con, rows, columns, components):
    values = correlated(rows, columns) + 5
    store(con, values[:, 0], vector=pa.FixedSizeListArray.from_arrays(values.ravel(), columns))
    assert_same(decompose(con, "'vector'", components), scikit_learns(values, components))


@pytest.mark.parametrize(("rows", "components"), [(7000, 2), (200, 9)])
def test_sparse_features_give_the_dense_answer(con, rows, components):
    values = np.maximum(correlated(rows, 10) - 1, 0)
    assert_same(decompose(con, store_sparse(con, values), components), scikit_learns(values, components))
    assert con.sql("SELECT feature FROM pca_loadings('t', 'terms')").fetchall()[0] == ("terms[w00]",)


def test_standardized_usarrests_gives_the_variance_shares_of_its_z_scores(con, shared):
    shared("data/usarrests.csv", "expected/usarrests_scaled.csv")
    con.execute("CREATE TABLE t AS SELECT *, row_number() OVER () AS id FROM usarrests")
    names = ["Murder", "Assault", "UrbanPop", "Rape"]
    expected = scikit_learns(con.table("usarrests_scaled").df()[names].to_numpy(), 4)
    assert_same(decompose(con, f"{names}, standardize := true", 4), expected)


def test_a_small_component_keeps_its_precision_beside_a_large_one(con):
    values = correlated(500, 3) * [1e6, 1, 1e-2]
    found, expected = decompose(con, store(con, values), 3), scikit_learns(values, 3)
    np.testing.assert_allclose(found[0][:, 1:], expected[0][:, 1:], atol=1e-8)


@pytest.mark.parametrize(("scale", "shift"), [(1e200, 0), (1e-200, 0), (1, 1.7e9)])
def test_huge_tiny_and_distant_values(con, scale, shift):
    values = np.round(correlated(40, 3))
    scores, *axes = decompose(con, store(con, values * scale + shift), 2)
    assert_same((scores / scale, *axes), scikit_learns(values, 2))


@pytest.mark.parametrize("options", ["", ", standardize := true"])
@pytest.mark.parametrize("tilt", [0, 1])
def test_equal_variances_and_equal_loadings_do_not_depend_on_row_order(con, options, tilt):
    x, y = np.divmod(np.arange(10_000), 100)
    features = store(con, np.column_stack([x - tilt * y / 3, y - tilt * x / 3]) / 10) + options
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id)")
    assert_same(decompose(con, features, 2, "shuffled"), decompose(con, features, 2))


def test_equally_common_keys_give_the_same_axes_in_any_row_order(con):
    con.execute("CREATE TABLE t AS SELECT range AS id, [(range % 40)::VARCHAR] AS tags FROM range(2000)")
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id)")
    found = decompose(con, "'tags'", 3)
    assert_same(decompose(con, "'tags'", 3, "shuffled"), found)
    np.testing.assert_allclose(found[2], 1 / 39)


def test_each_group_has_its_own_components_and_a_lone_row_has_none(con):
    group = np.random.default_rng(0).permutation(np.repeat(np.arange(5), [1, 8, 8, 3, 40]))
    values = correlated(len(group), 3)
    scores, loadings, shares = decompose(con, f"{store(con, values, g=group)}, by := 'g'", 2)
    assert np.isnan(scores[group == 0]).all()
    for each, axes in enumerate(zip(loadings.reshape(4, -1), shares.reshape(4, -1), strict=True), 1):
        assert_same((scores[group == each], *axes), scikit_learns(values[group == each], 2))


def test_groups_with_keys_of_their_own_give_the_dense_answer(con):
    group = np.arange(3).repeat(9)
    values = np.maximum(correlated(27, 12), 0) * (np.arange(12) % 3 != group[:, None])
    scores, loadings, shares = decompose(con, f"{store_sparse(con, values, g=group)}, by := 'g'", 2)
    for each, axes in enumerate(zip(loadings.reshape(3, -1), shares.reshape(3, -1), strict=True)):
        own = values[group == each][:, np.arange(12) % 3 != each]
        assert_same((scores[group == each], *axes), scikit_learns(own, 2))


def test_constants_score_0_and_gaps_get_null(con):
    scores, _, shares = decompose(con, store(con, [[0.1, 3], [0.1, 3], [np.nan, 4], [0.1, 3]]), 2)
    np.testing.assert_array_equal(scores[:, 0], [0, 0, np.nan, 0])
    assert np.isnan(shares).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'x0'", "components is 2, but the features span only 1"),
        ("['x0', 'x1', 'x2'], 3", "at least 3 usable rows, but there are 2"),
        ("['x0', 'x1'], 1e9", "components must be"),
        ("['x0', 'word']", "column 'word' in features is VARCHAR"),
        ("['x0', 'x1'], categorical := 'x0'", "categories have no principal components"),
    ],
)
def test_errors_name_the_cause(con, arguments, message):
    store(con, [[1, 2, 3], [4, 5, 7]], word=["a", "b"])
    with pytest.raises(duckdb.Error, match=f"pca: .*{message}"):
        con.sql(f"FROM pca('t', {arguments})").fetchall()
