import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score


def scores(con, source="points", options=""):
    query = f"SELECT iforest_score FROM iforest_score('{source}', ['*'], exclude := ['id']{options}) ORDER BY id"
    return con.sql(query).df()["iforest_score"].to_numpy()


def load(con, values):
    con.from_df(pd.DataFrame(values).add_prefix("x").reset_index(names="id")).create("points")


@pytest.mark.parametrize("rows", [37, 3_000])
def test_scores_converge_to_scikit_learns(con, rows):
    random = np.random.default_rng(0)
    values = np.column_stack([random.lognormal(size=rows), random.integers(3, size=rows), np.ones(rows)])
    load(con, values)
    theirs = -IsolationForest(n_estimators=400, random_state=0).fit(values).score_samples(values)
    differences = scores(con, options=", trees := 2000") - theirs
    assert abs(differences.mean()) < 0.01
    assert np.abs(differences).max() < 0.04


def test_ranks_planted_outliers_as_well_as_scikit_learn(con):
    random = np.random.default_rng(1)
    strange = np.arange(5_000) < 200
    values = random.normal(size=(5_000, 6)) * np.where(strange, 2.5, 1)[:, None]
    load(con, values)
    theirs = -IsolationForest(random_state=0).fit(values).score_samples(values)
    assert roc_auc_score(strange, scores(con)) > roc_auc_score(strange, theirs) - 0.01


def test_same_scores_at_any_row_order_and_thread_count_but_not_seed(con):
    load(con, np.random.default_rng(2).integers(30, size=(300_000, 3)))
    con.execute("CREATE TABLE shuffled AS FROM points ORDER BY hash(id); SET threads = 1")
    expected = scores(con, options=", trees := 10")
    con.execute("SET threads = 4")
    assert (scores(con, "shuffled", ", trees := 10") == expected).all()
    assert (scores(con, options=", trees := 10, seed := 1") != expected).any()


def test_each_group_is_scored_as_if_alone(con):
    con.execute(
        "CREATE TABLE points AS SELECT range id, least(id % 400, 3) + (id = 0)::INT * 9 g, sin(id) x FROM range(900)"
    )
    con.execute("CREATE VIEW alone AS SELECT id, x FROM points WHERE g = 3")
    grouped, g = scores(con, options=", by := 'g'"), con.sql("SELECT g FROM points").df()["g"]
    assert (grouped[g == 3] == scores(con, "alone")).all()
    assert np.isnan(grouped).tolist() == (g == 9).tolist()


@pytest.mark.parametrize("scale", [1e-200, 1, 1.7e306])
def test_scale_does_not_matter_and_gaps_get_null(con, scale):
    load(con, np.array([-100, 1, 2, 3, 4, 5, 100, np.nan]) * scale)
    found = scores(con)
    assert min(found[0], found[6]) > 0.6 > found[1:6].max()
    assert np.isnan(found[7])


def test_equal_rows_score_a_half(con):
    load(con, np.full(500, 0.1))
    assert scores(con) == pytest.approx(0.5)


def test_empty_maps_score_a_half_and_train_no_model(con):
    con.execute("CREATE TABLE t AS SELECT MAP {}::MAP(VARCHAR, DOUBLE) AS bag FROM range(9)")
    assert con.sql("SELECT DISTINCT iforest_score FROM iforest_score('t', 'bag', reasons := 1)").fetchall() == [(0.5,)]
    with pytest.raises(duckdb.Error, match="terms"):
        con.sql("FROM train('t', 'bag', NULL, 'isolation_forest')").fetchall()


def test_a_map_is_a_feature(con):
    con.execute("CREATE TABLE points AS SELECT range id, MAP {if(id = 7, 'odd', 'usual'): 1} m FROM range(50)")
    assert scores(con).argmax() == 7


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("(1, 'a'), (2, 'A')", "", "column 'x' spells one level in two ways"),
        ("(1, 1)", "", "at least 2 usable rows, but there are 1"),
        ("(1, 1), (2, 2)", ", trees := 1e9", "trees must be"),
    ],
)
def test_errors(con, rows, options, message):
    con.execute(f"CREATE TABLE points AS FROM (VALUES {rows}) t(id, x)")
    with pytest.raises(duckdb.Error, match=message):
        scores(con, options=options)


MIXED = """CREATE TABLE points AS SELECT range id, if(id % 11 = 0, NULL, sin(id)) x, cos(3 * id) / 3 * 3 y, id % 2 g,
    CASE WHEN id = 7 THEN 'rare' WHEN id % 13 > 0 THEN 'c' || id % 4 END kind FROM range({})"""


@pytest.mark.parametrize("rows", [150, 20_000])
def test_a_rare_level_is_strange_and_a_missing_value_is_not(con, rows):
    con.execute(MIXED.format(rows))
    found, ids = scores(con), np.arange(rows)
    assert found.argmax() == 7
    assert max(found[ids % 11 == 0].mean(), found[ids % 13 == 0].mean()) < found.mean()


@pytest.mark.parametrize("features", ["'y'", "['x', 'y', 'kind']"])
def test_a_model_and_a_reference_give_the_same_scores(con, features):
    con.execute(MIXED.format(900))
    con.execute("CREATE TABLE shuffled AS FROM points ORDER BY hash(id)")
    common = "by := 'g', seed := 3"
    con.sql(f"CREATE TABLE m AS FROM train('shuffled', {features}, NULL, 'isolation_forest', {{trees: 130}}, {common})")
    own = con.sql(f"FROM iforest_score('points', {features}, 130, {common})").df().iforest_score.to_numpy()
    assert con.sql("FROM predict('points', 'm', by := 'g')").df().prediction.to_numpy() == pytest.approx(own, rel=1e-12)
    beside = con.sql(f"FROM iforest_score('points', {features}, 130, {common}, reference := 'shuffled')").df()
    assert beside.iforest_score.to_numpy() == pytest.approx(own, rel=1e-12)


def test_a_new_row_scores_higher_the_further_beyond_the_range_and_where_a_constant_changes(con):
    con.execute("""CREATE TABLE known AS SELECT 6 + range / 100 price, 0.3 tax, 'EUR' currency FROM range(100);
        CREATE TABLE points AS FROM (VALUES
            (1, 6.5, 0.1::DOUBLE + 0.2::DOUBLE, 'EUR'), (2, 7, 0.3, 'EUR'), (3, 8, 0.3, 'EUR'), (4, 65, 0.3, 'EUR'),
            (5, 6.5, 0.5, 'EUR'), (6, 6.5, 0.3, 'USD'), (7, 0.65, 0.3, 'EUR')) t(id, price, tax, currency)""")
    found = scores(con, options=", reference := 'known'")
    assert found[0] < 0.5 < found[1] < found[2] - 0.03 < found[3] - 0.06
    assert found[3:].min() > 0.72
