"""Outlier scores, PCA, neighbours and medoids for new rows, and the reasons of an outlier."""

import duckdb
import numpy as np
import pytest
from distance_cases import CASES, load_case, load_levels
from model_cases import column, load, load_mixed, numbers
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.neighbors import LocalOutlierFactor

MIXED = "['x', 'z', 'flag', 'color']"
CALLS = {
    "lof_score": f"{MIXED}, 5, metric := 'gower', reasons := 2",
    "iforest_score": f"{MIXED}, 10, reasons := 2",
    "pca": "['x', 'z', 'flag'], standardize := true",
    "neighbors": f"{MIXED}, 'id', 3, metric := 'gower'",
    "kmedoids": f"{MIXED}, 3, metric := 'gower'",
}


def load_points(con, width, known=400, new=60):
    values = np.random.default_rng(width).normal(size=(known + new, width)) * np.arange(1, width + 1)
    values[known:] *= 1.5
    values[known] = values[0]
    for name, rows in (("known", values[:known]), ("fresh", values[known:])):
        load(con, name, id=np.arange(len(rows)), **{f"x{i}": each for i, each in enumerate(rows.T)})
    return values[:known], values[known:]


def answers(con, function, selected, arguments=""):
    call = f"{function}('fresh', '*', exclude := 'id', reference := 'known'{arguments})"
    return numbers(con, f"SELECT {selected} FROM {call}")


def z_scores(known, new):
    return ((each - known.mean(axis=0)) / known.std(axis=0, ddof=1) for each in (known, new))


@pytest.mark.filterwarnings("ignore:n_neighbors")
@pytest.mark.parametrize(
    ("width", "rows", "metric"),
    [(1, 400, "euclidean"), (3, 9000, "euclidean"), (30, 400, "euclidean"), (3, 6, "manhattan")],
)
def test_lof_is_scikit_learns_novelty_score(con, width, rows, metric):
    con.execute("SET threads = 4")
    known, new = z_scores(*load_points(con, width, rows, rows))
    expected = -LocalOutlierFactor(8, metric=metric, novelty=True).fit(known).score_samples(new)
    found = answers(con, "lof_score", "lof_score", f", k := 8, metric := '{metric}', standardize := true")
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("metric", "columns", "sparse"), CASES[:-1])
def test_neighbours_and_lof_among_ties_and_copies_equal_brute_force(con, metric, columns, sparse):
    _, matrix = load_case(con, metric, columns, sparse)[0]
    con.execute("CREATE VIEW known AS FROM points WHERE id % 3 > 0; CREATE VIEW fresh AS FROM points WHERE id % 3 = 0")
    is_new, options = np.arange(len(matrix)) % 3 == 0, f"k := 4, metric := '{metric}', by := 'g', reference := 'known'"
    among, beside = matrix[~is_new][:, ~is_new] + np.diag(np.full(400, np.inf)), matrix[is_new][:, ~is_new]
    found = numbers(con, f"SELECT distance FROM neighbors('fresh', 'x', 'id', {options}) WHERE g = 0 ORDER BY id, rank")
    assert found == pytest.approx(np.sort(beside)[:, :4].ravel(), abs=1e-9)
    found = numbers(con, f"SELECT lof_score FROM lof_score('fresh', 'x', {options}) WHERE g = 0 ORDER BY id")
    assert found == pytest.approx(novelty_of_four_neighbors(among, beside))


@pytest.mark.parametrize("categories", [1, 2])
def test_lof_with_categories_of_many_levels_equals_brute_force(con, categories):
    arguments, matrix = load_levels(con, categories, numbers=2, missing=0.2)
    con.execute("CREATE VIEW known AS FROM points WHERE g = 0; CREATE VIEW fresh AS FROM points WHERE g = 1")
    among, beside = matrix[:1100, :1100] + np.diag(np.full(1100, np.inf)), matrix[1100:, :1100]
    call = f"lof_score('fresh', {arguments}, k := 4, reference := 'known')"
    found = numbers(con, f"SELECT lof_score FROM {call} ORDER BY id")
    assert found == pytest.approx(novelty_of_four_neighbors(among, beside))


def novelty_of_four_neighbors(among, beside):
    def k_distances(distances):
        return np.maximum(np.sort(distances)[:, 3], np.where(distances > 0, distances, np.inf).min(axis=1))

    def means(distances, values):
        return np.mean(np.broadcast_to(values, distances.shape), 1, where=distances <= k_distances(distances)[:, None])

    known_density, density = (1 / means(each, np.maximum(each, k_distances(among))) for each in (among, beside))
    return means(beside, known_density) / density


@pytest.mark.parametrize("width", [3, 300])
def test_pca_is_scikit_learns_transform(con, width):
    known, new = z_scores(*load_points(con, width))
    expected = PCA(3, svd_solver="full").fit(known).transform(new)
    assert answers(con, "pca", "pc1, pc2, pc3", ", components := 3, standardize := true") == pytest.approx(expected)


def test_pca_of_a_map_passes_over_new_keys(con):
    con.execute("""CREATE TABLE known AS SELECT range id, MAP {'k' || id % 3: sqrt(id), 'c': id % 4} m FROM range(30);
        CREATE TABLE fresh AS SELECT id, map_concat(m, MAP {'a': 50::DOUBLE}) m FROM known""")
    assert answers(con, "pca", "pc1, pc2") == pytest.approx(numbers(con, "SELECT pc1, pc2 FROM pca('known', 'm')"))


def test_a_new_row_joins_the_nearest_medoid(con):
    known, new = load_points(con, 3)
    medoids = column(con, "SELECT id FROM kmedoids('known', '*', 4, exclude := 'id') WHERE is_medoid ORDER BY cluster")
    con.execute(f"INSERT INTO fresh FROM known WHERE id = {medoids[2]}")
    distances = cdist(np.vstack([new, known[medoids[2]]]), known[medoids])
    found = answers(con, "kmedoids", "cluster, is_medoid", ", k := 4")
    assert (found[:, 0] == distances.argmin(axis=1) + 1).all() and (found[:, 1] == (distances.min(axis=1) == 0)).all()


@pytest.mark.parametrize("function", CALLS)
def test_a_rows_answer_depends_on_no_other_row_and_on_no_type(con, function):
    load_mixed(con, "known")
    load_mixed(con, "fresh", 40, seed=1)
    con.execute("UPDATE fresh SET color = 'teal', z = 90 WHERE id % 9 = 0; UPDATE fresh SET shop = 7 WHERE id = 5")
    con.execute("""CREATE TABLE few AS SELECT id, shop::VARCHAR shop, coalesce(x::VARCHAR, ' ') x, z::DOUBLE z,
        if(flag, 'Yes', 'no') flag, upper(replace(color, 'ß', 'ẞ')) color, amount, kind FROM fresh WHERE id % 9 = 1""")

    def added(source, by):
        rows = con.sql(f"FROM {function}('{source}', {CALLS[function]}, reference := 'known'{by})")
        names = [name for name in rows.columns if name == "id" or name not in con.table("known").columns]
        return rows.filter("id % 9 = 1").select(", ".join(names)).fetchall()

    for by in ("", ", by := 'shop'"):
        assert added("few", by) == added("fresh", by) != []
    answer = {"pca": "pc1", "neighbors": "rank", "kmedoids": "cluster"}.get(function, function)
    grouped = f"{function}('fresh', {CALLS[function]}, reference := 'known', by := 'shop')"
    assert column(con, f"SELECT count({answer}) FROM {grouped} WHERE shop = 7") == [0]


def test_a_batch_of_one_row_with_a_missing_value_gets_null(con):
    load_points(con, 2)
    con.execute("DELETE FROM fresh WHERE id > 0; UPDATE fresh SET x0 = NULL")
    assert np.isnan([answers(con, "lof_score", "lof_score"), answers(con, "pca", "pc1")]).all()


def test_a_neighbour_has_the_type_of_the_references_id(con):
    con.execute(
        "CREATE TABLE known AS SELECT 'p' || range id, range x FROM range(5); CREATE TABLE fresh AS SELECT 7 id, 2.9 x"
    )
    rows = con.sql("SELECT id, neighbor FROM neighbors('fresh', 'x', 'id', 2, reference := 'known')").fetchall()
    assert rows == [(7, "p3"), (7, "p2")]


@pytest.mark.parametrize("function", ["lof_score", "iforest_score"])
def test_reasons_name_the_odd_value_and_a_typical_one(con, function):
    con.execute("""CREATE TABLE known AS SELECT range id, 6.6 + (id % 3 - 1) / 4 AS "unit price", id % 10 quantity,
            DATE '2026-01-01' + (id % 7)::INT AS day, if(id % 4 = 0, 'shop', 'web') channel FROM range(210);
        CREATE TABLE fresh AS FROM (VALUES (1, 65.1, 4, '2026-01-04', 'web'), (2, 6.6, 4, '2036-01-04', 'web'),
            (3, 6.6, 4, '2026-01-04', 'fax')) t(id, "unit price", quantity, day, channel)""")
    metric = ", metric := 'gower'" * (function == "lof_score")
    call = f"{function}('fresh', '*', exclude := 'id', reference := 'known', reasons := 3{metric})"
    reasons = column(con, f"SELECT reasons FROM {call}")
    assert [tuple(each[0].values())[:2] for each in reasons] == [
        ("unit price", "65.1"),
        ("day", "2036-01-04"),
        ("channel", "fax"),
    ]
    assert 6.6 <= float(reasons[0][0]["typical"]) <= 6.85 and reasons[1][0]["typical"].startswith("2026-01-0")
    assert reasons[2][0]["typical"] == "web"
    for each in reasons:
        shares = [reason["share"] for reason in each]
        assert shares == sorted(shares, reverse=True) and shares[0] > 0.5 and sum(shares) <= 1 + 1e-9


def test_lofs_shares_are_those_of_the_squared_distances_to_its_neighbours(con):
    known, _ = load_points(con, 3)
    nearest = known[cdist(known, known).argsort()[:, 1:6]]
    parts = ((nearest - known[:, None]) ** 2).sum(axis=1)
    found = column(con, "SELECT reasons[1] FROM lof_score('known', '*', 5, exclude := 'id', reasons := 1)")
    assert [reason["share"] for reason in found] == pytest.approx(parts.max(axis=1) / parts.sum(axis=1))
    assert [float(each["typical"]) for each in found] == list(np.median(nearest, 1)[np.arange(400), parts.argmax(1)])


def test_a_forest_of_most_sales_reports_ranks_the_rest_and_names_a_planted_error(con, shared):
    shared("data/sales.parquet")
    con.execute("""
        CREATE TABLE reports AS SELECT *, Val / Quant price, Insp = 'fraud' fraud, hash(report) % 50 = 3 is_new
            FROM sales WHERE Quant > 0 AND Val > 0;
        CREATE TABLE known AS FROM reports WHERE NOT is_new;
        CREATE TABLE fresh AS FROM reports WHERE is_new AND Insp <> 'unkn';
        CREATE TABLE planted AS SELECT Prod, Quant, price * if(report % 2 = 0, 10, 0.1) price
            FROM reports WHERE is_new AND NOT fraud AND hash(Prod) % 8 = 0""")
    scored = {
        "all": "iforest_score('reports', 'price', by := 'Prod') WHERE is_new AND Insp <> 'unkn'",
        "most": "iforest_score('fresh', 'price', by := 'Prod', reference := 'known')",
    }
    auc = {
        name: column(con, f"WITH t AS (FROM {rows}) SELECT auc FROM ranking_metrics('t', 'fraud', 'iforest_score')")[0]
        for name, rows in scored.items()
    }
    assert auc["most"] > max(auc["all"] - 0.03, 0.8)
    reasons = "iforest_score('planted', ['Quant', 'price'], by := 'Prod', reference := 'known', reasons := 1)"
    assert column(con, f"SELECT avg((reasons[1].feature = 'price')::INT) FROM {reasons}")[0] > 0.9


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("SELECT id, x0 FROM fresh", "names the column 'x1', which 'known' lacks"),
        ("FROM fresh LIMIT 0", "reference needs at least 1 usable rows"),
        ("SELECT * REPLACE (DATE '2020-01-01' AS x0) FROM fresh", "column 'x0' is DOUBLE, but DATE in 'known'"),
        ("SELECT * REPLACE ('a' AS x0) FROM fresh", "column 'x0' is a category"),
    ],
)
def test_errors(con, reference, message):
    load_points(con, 2)
    con.execute(f"CREATE OR REPLACE TABLE known AS {reference}")
    with pytest.raises(duckdb.Error, match=f"lof_score: .*{message}"):
        answers(con, "lof_score", "lof_score")
