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


def test_a_map_is_a_feature(con):
    con.execute("CREATE TABLE points AS SELECT range id, MAP {if(id = 7, 'odd', 'usual'): 1} m FROM range(50)")
    assert scores(con).argmax() == 7


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("(1, 'a'), (2, 'b')", "", "column 'x' is a category"),
        ("(1, 1)", "", "at least 2 usable rows, but there are 1"),
        ("(1, 1), (2, 2)", ", trees := 1e9", "trees must be"),
    ],
)
def test_errors(con, rows, options, message):
    con.execute(f"CREATE TABLE points AS FROM (VALUES {rows}) t(id, x)")
    with pytest.raises(duckdb.Error, match=message):
        scores(con, options=options)
