import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_cases import SMALL, column, load, load_mixed, train
from stored_models import FOLDER

import duckmine

CONNECTION = duckmine.connect()
ROWS = """SELECT range id, (hash(id, 1) % 1000 + hash(id, 2) % 1000) / 408 AS size, (hash(id, 3) % 40)::INT visits,
    ['north', 'east', 'south'][1 + (hash(id, 4) % 3)::INT] region, hash(id, 5) % 30 = 0 rare,
    'c' || hash(id, 6) % 60 shop, if(hash(id, 7) % 50 = 0, NULL, sin(id)) score, 1 constant FROM range"""
CHANGES = {
    "size": "size + 0.6",
    "region": "if(id % 8 = 0, 'west', region)",
    "score": "if(id % 6 = 0, NULL, score)",
    "rare": "id % 4 = 0",
    "constant": "1 - (id % 5 = 0)::INT",
}


def drift(con, arguments="'fresh', 'rows', exclude := 'id'"):
    return con.sql(f"FROM drift({arguments})").df().set_index("feature")


@pytest.mark.parametrize("rows", [200, 200_000])
def test_a_planted_change_is_found_and_nothing_else(con, rows):
    con.execute(f"SET threads = 4; CREATE TABLE rows AS {ROWS}({rows})")
    changed = ", ".join(f"{sql} AS {name}" for name, sql in CHANGES.items())
    con.execute(f"CREATE TABLE fresh AS SELECT * REPLACE ({changed}) FROM ({ROWS}({rows}, {2 * rows}))")
    found = drift(con)
    assert set(found.index[found.drifted]) == set(CHANGES) and found.psi.is_monotonic_decreasing
    assert found.unseen["region"] == 1 / 8
    shares = [column(con, f"SELECT avg((score IS NULL)::INT) FROM {table}")[0] for table in ("fresh", "rows")]
    assert [found.missing["score"], found.reference_missing["score"]] == pytest.approx(shares)


def test_psi_is_the_textbooks_over_deciles_and_levels(con):
    random = np.random.default_rng(0)
    old, new = random.normal(size=2000), random.normal(0.4, 1.3, size=1500)
    levels = [random.choice(list("abc"), 2000, p=[0.5, 0.3, 0.2]), random.choice(list("abc"), 1500)]
    load(con, "rows", id=0, x=old, kind=levels[0])
    load(con, "fresh", id=0, x=new, kind=levels[1])
    edges = np.quantile(old, np.arange(1, 10) / 10, method="midpoint")
    for name, samples in {"x": [np.digitize(each, edges) for each in (old, new)], "kind": levels}.items():
        p, q = (np.unique(each, return_counts=True)[1] / len(each) for each in samples)
        assert drift(con).psi[name] == pytest.approx(((p - q) * np.log(p / q)).sum())


@pytest.mark.parametrize("rows", [30, 200, 2000, 200_000])
def test_random_halves_of_real_tables_are_seldom_drifted(con, shared, rows):
    names = ["sales"] if rows > 2000 else ["ames", "credit", "hotels", "crashes"]
    shared(*(f"data/{'tables/' * (name != 'sales')}{name}.parquet" for name in names))
    flags = []
    for name in names:
        texts = column(con, f"SELECT column_name FROM (DESCRIBE {name}) WHERE column_type = 'VARCHAR'")
        con.execute(f"""CREATE OR REPLACE TABLE drawn AS
            FROM (SELECT *, row_number() OVER () n FROM {name}), range(4) repeats(repeat)
            QUALIFY row_number() OVER (PARTITION BY repeat ORDER BY md5(n || '/' || repeat)) <= {rows}""")
        halves = "WITH a AS (FROM drawn WHERE hash(n, repeat) % 2 = 0), b AS (FROM drawn WHERE hash(n, repeat) % 2 = 1)"
        flags += column(con, f"{halves} SELECT drifted FROM drift('a', 'b', by := 'repeat', categorical := {texts})")
    assert len(flags) > 20 and np.mean(flags) < 0.03


@pytest.mark.parametrize("levels", [60, 200, 600, 3000])
def test_samples_of_a_category_of_many_levels_are_seldom_drifted(con, levels):
    rows = f"SELECT range % 100 pair, 'x' || md5_number_lower(range::VARCHAR) % {levels} v FROM range"
    con.execute(f"CREATE TABLE rows AS {rows}(75_000); CREATE TABLE fresh AS {rows}(75_000, 125_000)")
    assert drift(con, "'fresh', 'rows', by := 'pair', categorical := 'v'").drifted.sum() <= 4


def test_a_lost_column_is_missing_in_every_row_unless_it_is_left_out(con):
    load_mixed(con)
    con.sql("CREATE TABLE fresh AS SELECT * EXCLUDE (z, color, kind), 1 extra FROM rows")
    found = drift(con, "'fresh', 'rows', exclude := 'kind'")
    assert found.missing[found.drifted].to_dict() == {"z": 1, "color": 1} and len(found) == 7


@given(
    st.lists(st.sampled_from([None, 0.0, 0.1, 1e-300, -1e300, 7.0, 7.000000000000001, 1e308]), min_size=1, max_size=80)
)
def test_a_table_has_not_drifted_from_itself_in_another_order(values):
    CONNECTION.execute("CREATE OR REPLACE TABLE rows AS SELECT unnest(?::DOUBLE[]) x, 'a' || x AS kind", [values])
    CONNECTION.execute("CREATE OR REPLACE TABLE fresh AS FROM rows ORDER BY x")
    found = drift(CONNECTION, "'fresh', 'rows'")
    assert (found.psi == 0).all() and not found.drifted.any() and (found.missing == found.reference_missing).all()


@pytest.mark.parametrize("method", SMALL)
def test_a_model_stands_for_its_training_table_in_each_group(con, method):
    load_mixed(con)
    load_mixed(con, "fresh", seed=1, gaps=0.3)
    con.execute("UPDATE fresh SET color = 'teal' WHERE id % 7 = 0; UPDATE fresh SET shop = 9 WHERE id < 5")
    steps = ", {log: 'z', standardize: true}, by := 'shop'"
    con.sql(f"CREATE TABLE m AS {train(method, extra=steps)}")
    ours = con.sql("FROM drift('fresh', 'm', by := 'shop') ORDER BY ALL").fetchall()
    assert (
        ours
        == con.sql("FROM drift('fresh', 'rows', ['x', 'z', 'flag', 'color'], by := 'shop') ORDER BY ALL").fetchall()
    )
    assert len(ours) == 13 and ours[-1] == (9, None, None, None, None, 1, True)


def test_rows_beyond_memory_give_the_same_summary_and_answer(tmp_path):
    with duckmine.connect(str(tmp_path / "rows.duckdb")) as con:
        con.execute(f"CREATE TABLE rows AS {ROWS}(300_000); CREATE VIEW fresh AS FROM rows WHERE size > 1")
        answers = []
        for limit in ("2GB", "40MB"):
            con.execute(f"SET memory_limit = '{limit}'")
            con.sql("CREATE OR REPLACE TABLE m AS FROM train('rows', ['size', 'score', 'shop'], 'rare', 'naive_bayes')")
            answers += [drift(con, "'fresh', 'm'"), drift(con, "'fresh', 'rows', ['size', 'score', 'shop']")]
    assert all(answers[0].equals(other) for other in answers) and list(answers[0].drifted) == [True, False, False]


def test_the_same_values_in_other_types_have_not_drifted(con):
    con.execute("""CREATE TABLE rows AS SELECT range id, ['Yes', 'No'][1 + id % 2] member, (id % 3) / 10 rate,
            DATE '2020-01-01' + id::INT AS day, ['North', 'South'][1 + id % 2] region, ['Tea', 'Jam'][:1 + id % 2] items
        FROM range(100);
        CREATE TABLE fresh AS SELECT id, member = 'Yes' AS MEMBER, rate::FLOAT rate, day::VARCHAR AS day,
            lower(region) || ' ' region, [lower(item) FOR item IN items] items, 1 extra FROM rows""")
    found = drift(con)
    assert len(found) == 5 and (found.psi == 0).all() and found.unseen.sum() == 0


def test_a_model_notices_new_words_and_holds_no_rare_ones(con):
    words = "'w' || hash(range, 1) % 20 || ' w' || hash(range, 2) % 20"
    con.sql(f"CREATE TABLE rows AS SELECT range % 2 y, {words} || ' secret' || range body FROM range(400)")
    con.sql(
        "CREATE TABLE m AS FROM train('rows', 'body', 'y', 'naive_bayes', preprocess := {text: 'body', min_docs: 2})"
    )
    con.sql(f"CREATE TABLE same AS SELECT {words} || ' secret' || range body FROM range(400, 800)")
    con.sql("CREATE TABLE fresh AS SELECT replace(body, 'w1', 'v') body FROM same")
    assert [drift(con, f"'{name}', 'm'").drifted["body"] for name in ("same", "fresh")] == [False, True]
    assert "secret" not in str(column(con, "SELECT texts FROM m"))


def test_a_wide_table(con):
    con.sql(
        f"CREATE TABLE rows AS SELECT {', '.join(f'hash(range, {i}) % 100 x{i}' for i in range(400))} FROM range(300)"
    )
    con.sql("CREATE TABLE fresh AS SELECT * REPLACE (x399 + 50 AS x399) FROM rows")
    found = drift(con, "'fresh', 'rows'")
    assert list(found.index[found.drifted]) == ["x399"] and len(found) == 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"'rows', '{FOLDER}/naive_bayes.parquet'", "earlier duckmine.*pass its training table"),
        ("'rows', 'm', ['amount']", "'amount', which is no feature of the model"),
        ("'other', 'm'", "the model names the column 'x'"),
        ("'other', 'rows'", "share no column"),
        ("'m', 'rows'", "the new rows come first"),
        ("'rows', 'm', by := 'shop'", "trained with no by"),
        ("'rows', 'empty'", "reference 'empty' has no rows"),
    ],
)
def test_errors(con, arguments, message):
    load_mixed(con)
    con.execute(f"CREATE TABLE m AS {train('naive_bayes')}; CREATE VIEW other AS SELECT 1 a")
    con.execute("CREATE VIEW empty AS FROM rows LIMIT 0")
    with pytest.raises(duckdb.Error, match=f"drift: .*{message}"):
        drift(con, arguments)


@pytest.mark.parametrize("reference", ["old", "m"])
@pytest.mark.parametrize(
    ("usual", "changed", "unseen"),
    [
        ("if(hash(id) % 100 < 92, 0, 1 + hash(id, 1) % 5000 / 100)", "100 * x", 0.075),
        ("if(hash(id) % 100 < 92, 0, 1 + hash(id, 1) % 5000 / 100)", "if(x > 0, 45 + x / 10, 0)", 0),
        ("hash(id) % 9", "if(id % 20 = 0, 99, x)", 0.05),
    ],
)
def test_changes_that_deciles_would_hide(con, reference, usual, changed, unseen):
    con.execute(f"""
        CREATE TABLE drawn AS SELECT range id, {usual} x, id % 5 y FROM range(20_000);
        CREATE TABLE old AS FROM drawn WHERE id < 10_000; CREATE TABLE same AS FROM drawn WHERE id >= 10_000;
        CREATE TABLE new AS SELECT {changed} AS x FROM same;
        CREATE TABLE m AS FROM train('old', 'x', 'y', 'linear_regression')""")
    call = f"SELECT drifted, unseen FROM drift('{{}}', '{reference}', 'x')"
    assert con.sql(call.format("same")).fetchall() == [(False, 0)]
    assert con.sql(call.format("new")).fetchall() == [(True, pytest.approx(unseen, abs=0.01))]


def test_skewed_and_sparse_columns_that_did_not_change_have_not_drifted(con):
    random = np.random.default_rng(0)
    for name, rows in ("old", 2000), ("new", 3000):
        columns = {f"l{i}": random.lognormal(0, 1 + i % 3, rows) for i in range(30)}
        columns |= {f"z{i}": random.exponential(size=rows) * (random.random(rows) < 0.002 * (1 + i)) for i in range(30)}
        con.from_df(pd.DataFrame(columns)).create(name)
    assert con.sql("SELECT feature FROM drift('new', 'old') WHERE drifted").fetchall() == []


def test_an_empty_source_has_drifted(con):
    con.execute("CREATE TABLE old AS SELECT range x, 'a' kind FROM range(100); CREATE TABLE new AS FROM old LIMIT 0")
    found = con.sql("SELECT feature, missing, drifted FROM drift('new', 'old') ORDER BY 1").fetchall()
    assert found == [("kind", 1, True), ("x", 1, True)]
