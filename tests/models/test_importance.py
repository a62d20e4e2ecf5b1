import duckdb
import numpy as np
import pytest
from model_cases import SMALL, column, load, load_mixed, train
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression


def figures(con, reference="fresh", name="loss_increase"):
    return dict(con.sql(f"SELECT feature, {name} FROM importance('m', reference := '{reference}')").fetchall())


def test_the_rise_in_squared_error_is_scikit_learns(con):
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 3))
    y = x @ [2, 1, 0] + random.normal(size=4000)
    for name, rows in (("rows", slice(2000)), ("fresh", slice(2000, None))):
        load(con, name, **dict(zip("abc", x[rows].T, strict=True)), y=y[rows])
    con.sql("CREATE TABLE m AS FROM train('rows', '*', 'y', 'linear_regression')")
    peer = LinearRegression().fit(x[:2000], y[:2000])
    theirs = permutation_importance(
        peer, x[2000:], y[2000:], scoring="neg_mean_squared_error", n_repeats=20, random_state=0
    )
    assert list(figures(con).values()) == pytest.approx(theirs.importances_mean, rel=0.04, abs=0.005)
    # Shuffling a feature with the slope b adds b² (x² + 1) + 2 b x e to a row's error, whose variance is 2 b⁴ + 4 b².
    assert list(figures(con, name="std_error").values())[:2] == pytest.approx(np.sqrt([48 / 2000, 6 / 2000]), rel=0.4)
    assert sum(figures(con, name="importance").values()) == pytest.approx(1)


def test_it_does_not_favour_a_feature_of_many_values_and_reads_other_types(con):
    rows = """SELECT hash(range, 1) % 1000 noise, range % 2 = 0 flag,
        (hash(range, 2) % 10 < 3 + 4 * flag::INT) hit FROM range"""
    con.sql(f"CREATE TABLE rows AS {rows}(1500)")
    con.sql(f"""CREATE TABLE fresh AS
        SELECT noise::VARCHAR noise, if(flag, 'Yes', 'No') flag, if(hit, 'yes', 'no') AS HIT
        FROM ({rows}(2000, 4000))""")
    con.sql("CREATE TABLE m AS FROM train('rows', '*', 'hit', 'classification_forest', {trees: 20})")
    assert column(con, "SELECT feature FROM importance('m')")[0] == "noise"
    assert figures(con, name="importance")["flag"] > 0.7


@pytest.mark.parametrize("method", SMALL)
def test_every_method_has_it_in_any_row_order(con, method):
    load_mixed(con)
    load_mixed(con, "fresh", seed=1)
    con.sql(f"CREATE TABLE m AS {train(method)}")
    con.execute("CREATE TABLE shuffled AS FROM fresh ORDER BY hash(id); SET threads = 4")
    found = figures(con)
    assert found == pytest.approx(figures(con, "shuffled"), abs=1e-12) and len(found) == 4
    assert max(found.values()) > 0 and (SMALL[method][0] is None or next(iter(found)) == "x")


def test_a_text_and_a_list_are_shuffled_whole_and_versions_share_the_reference(con):
    con.sql("""CREATE TABLE fresh AS SELECT range % 2 y, ['fine thanks', 'bad refund'][1 + y] body,
        [range % 3, range % 5] pair, MAP {'k' || range % 7: 1} bag FROM range(210)""")
    con.sql("""CREATE TABLE m AS SELECT version, model.* FROM range(2) versions(version),
        train('fresh', '*', 'y', 'naive_bayes', preprocess := {text: 'body'}) model""")
    rows = con.sql(
        "SELECT version, feature, round(importance, 3) FROM importance('m', reference := 'fresh')"
    ).fetchall()
    assert sorted(rows) == [(v, name, 1.0 * (name == "body")) for v in (0, 1) for name in ("bag", "body", "pair")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("SELECT * EXCLUDE (kind) FROM rows", "lacks the model's target 'kind'"),
        ("SELECT * EXCLUDE (x) FROM rows", "names the column 'x'"),
        ("SELECT * REPLACE ('other' AS kind) FROM rows", "no value of 'kind' in reference is a class"),
        ("FROM rows LIMIT 0", "reference needs at least 2 usable rows"),
    ],
)
def test_errors(con, rows, message):
    load_mixed(con)
    con.execute(f"CREATE TABLE m AS {train('naive_bayes')}; CREATE TABLE fresh AS {rows}")
    with pytest.raises(duckdb.Error, match=f"importance: .*{message}"):
        figures(con)
