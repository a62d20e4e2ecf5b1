"""`ab_test` against SciPy, figures from tea-tasting 1.14, and simulations in which nothing differs."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

pytestmark = pytest.mark.filterwarnings("error")


def load(con, name="t", **columns):
    frame = pd.DataFrame(columns)  # noqa: F841
    con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame")


def result(con, arguments, source="t"):
    return con.sql(f"FROM ab_test('{source}', {arguments})").df()


def assert_welch(row, variant, control, level=0.95):
    test = stats.ttest_ind(variant, control, equal_var=False)
    expected = [len(variant), len(control), np.mean(variant), np.mean(control), *test.confidence_interval(level)]
    found = row[["n", "control_n", "mean", "control_mean", "lower", "upper", "p_value"]].astype(float)
    np.testing.assert_allclose(found, [*expected, test.pvalue], rtol=1e-8, atol=1e-10)


@pytest.fixture
def trial(con):
    """600 people with 1 to 7 visits each."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(600), random.integers(1, 8, 600))
    past = random.gamma(3, size=600)[person]
    arm = np.array(["control", "new"])[random.permutation(600) % 2][person]
    pages = 1 + random.poisson(2, len(person))
    spend = past * pages + random.normal(size=len(person)) + (arm == "new")
    load(con, person=person, arm=arm, past=past, pages=pages, spend=spend)
    return con.table("t").df()


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(2, 30), st.sampled_from([0, 1e3, 1e6]), st.sampled_from([0.8, 0.99]))
@pytest.mark.slow
def test_each_variant_and_metric_is_welchs_test(shared_connection, seed, size, offset, level):
    con, random = shared_connection.lend(), np.random.default_rng(seed)
    values = offset + random.normal(size=(2, 3, size)) * [[1], [3], [0.5]]
    load(con, arm=np.repeat([2, 0, 1], size), a=values[0].ravel(), b=values[1].ravel())
    found = result(con, f"['b', 'a'], 'arm', level := {level}")
    shared_connection.take_back()
    assert found[["metric", "variant"]].to_numpy().tolist() == [["b", 1], ["b", 2], ["a", 1], ["a", 2]]
    for (_, row), (metric, arm) in zip(found.iterrows(), [(1, 2), (1, 0), (0, 2), (0, 0)], strict=True):
        row[["mean", "control_mean"]] -= offset
        assert_welch(row, values[metric, arm] - offset, values[metric, 1] - offset, level)


def test_the_trial_of_emails_gives_the_figures_of_tea_tasting(con, shared):
    shared("data/emails.parquet")
    arguments = (
        "['spend', 'spend', 'spend'], 'segment', 'No E-Mail', [NULL, 'history', 'history'], [NULL, NULL, 'visit']"
    )
    found = result(con, arguments, "emails").query("variant == 'Mens E-Mail'")
    expected = [
        [1.422616511, 0.48513973257, 0.62843211117, 1.9164860555, 1.1638149682e-07],
        [1.4214222108, 0.4828128538, 0.6245978245, 1.9078129354, 1.2653144673e-07],
        [7.7803723873, -0.30688797944, -0.051184517689, 0.68543931619, 0.099129965027],
    ]
    np.testing.assert_allclose(found[["mean", "lower", "lift_lower", "lift_upper", "p_value"]], expected, rtol=1e-8)


def test_before_takes_out_what_it_explains_and_keeps_those_who_have_none(con, trial):
    con.execute("UPDATE t SET past = NULL WHERE person % 5 = 0")
    past = trial.past.where(trial.person % 5 > 0)
    past = (past - past.mean()).fillna(0)
    adjusted = trial.spend - past * np.polyfit(past, trial.spend, 1)[0]
    row = result(con, "'spend', 'arm', before := 'past', together := []").iloc[0]
    assert_welch(row, adjusted[trial.arm == "new"], adjusted[trial.arm == "control"])


@pytest.mark.parametrize("per", ["NULL", "'pages'"])
@pytest.mark.parametrize("together", ["NULL", "'person'", "['person', 'past']"])
def test_the_rows_of_a_person_count_once_by_the_delta_method(con, trial, per, together):
    people = trial.assign(pages=trial.pages if per != "NULL" else 1).groupby(["arm", "person"]).sum()
    linear = {}
    for arm, own in people.groupby("arm"):
        ratio = own.spend.sum() / own.pages.sum()
        linear[arm] = ratio + (own.spend - ratio * own.pages) / own.pages.mean()
    row = result(con, f"'spend', 'arm', per := {per}, together := {together}").iloc[0]
    assert_welch(row, linear["new"], linear["control"])
    assert (row.together.split(",")[0], row.split_p) == ("person", 1)


def test_copies_of_rows_change_nothing(con):
    con.execute("CREATE TABLE t AS SELECT range AS id, id % 2 = 0 AS new, hash(id) % 100 AS x FROM range(200)")
    con.execute("CREATE TABLE copied AS FROM t, range(30) copies(copy)")
    once, copied = (result(con, "'x', 'new'", name).drop(columns="together") for name in ("t", "copied"))
    pd.testing.assert_frame_equal(once, copied)


@pytest.mark.parametrize(
    "columns, unit",
    [
        ("'u' || person AS email, hash(id) AS session", "email"),
        ("person::DOUBLE AS person_id", "person_id"),
        ("id // 2 AS session, person", "person"),
        ("bucket, person", "person"),
        ("TIMESTAMP '2026-01-01' + INTERVAL (person % 19_000) SECOND AS joined, person", "person"),
        ("person, bucket AS store, x + hash(bucket) % 20 AS x", "store"),
        ("id, hash(id) % 5000 AS product, id // 1000 AS day", None),
        ("bucket, hash(id) % 100 AS x", None),
    ],
)
def test_the_unit_is_found_among_other_columns(con, columns, unit):
    person = "id" if unit is None else "id // 4"
    con.execute(f"""CREATE TABLE rows AS SELECT range AS id, {person} AS person, hash(person, 1) % 100 AS bucket,
                    bucket % 2 AS arm, hash(person, 2) % 50 + hash(id, 3) % 50 AS x FROM range(80_000);
                    CREATE TABLE t AS SELECT arm, {columns}{", x" * (" AS x" not in columns)} FROM rows""")
    assert con.sql("SELECT together FROM ab_test('t', 'x', 'arm')").fetchall() == [(unit,)]


def test_a_row_with_no_unit_counts_by_itself_and_a_missing_value_only_for_its_metric(con, trial):
    con.execute("UPDATE t SET spend = 'nan' WHERE pages = 1; UPDATE t SET person = NULL WHERE person < 50")
    found = result(con, "['spend', 'pages'], 'arm'")
    for row, rows in zip(found.itertuples(), [trial[trial.pages > 1], trial], strict=True):
        assert row.n + row.control_n == (rows.person < 50).sum() + rows.person[rows.person >= 50].nunique()
        assert row.mean == pytest.approx(rows[rows.arm == "new"][row.metric].mean())


def test_significant_is_by_holms_method_over_all_groups(con):
    random = np.random.default_rng(1)
    group, arm = np.repeat(np.arange(40), 100), np.arange(4000) % 2
    load(con, g=group, arm=arm, x=random.normal(arm * group / 35))
    found = result(con, "'x', 'arm', by := 'g'").sort_values("p_value")
    passing = next(place for place, p in enumerate(found.p_value) if p * (40 - place) > 0.05)
    assert 0 < passing < (found.p_value < 0.05).sum()
    assert found.significant.tolist() == [True] * passing + [False] * (40 - passing)


@pytest.mark.parametrize(
    "shares, expected",
    [("NULL", [1, 1]), ("{control: 9, NEW: 1}", [9, 1]), ("MAP {'new': 0.12, 'control': 0.88}", [88, 12]),
     ("[0.9, 0.1]", [9, 1]), ("{control: 8, new: 1, lost: 1}", [8, 1, 1])],
)  # fmt: skip
def test_a_broken_split_has_no_verdict(con, shares, expected):
    load(con, arm=["control"] * 905 + ["new"] * 95, x=np.arange(1000))
    row = result(con, f"'x', 'arm', shares := {shares}").iloc[0]
    p = stats.chisquare([905, 95, 0][: len(expected)], np.multiply(expected, 1000 / sum(expected))).pvalue
    assert row.split_p == pytest.approx(p)
    assert pd.isna(row.significant) == (p < 0.001)


@pytest.mark.parametrize(
    "variants, control, tested",
    [("[true, false]", "NULL", True), ("['B', 'A']", "NULL", "B"), ("['A', 'Control ']", "NULL", "A"),
     ("[1.5, 0.0]", "NULL", 1.5), ("[7, 9]", "'9.0'", 7), ("[true, false]", "'Yes'", False),
     ("['b', 'a']::ENUM('b', 'a')[]", "NULL", "b"), ("['old', 'new']", "'OLD'", "new")],
)  # fmt: skip
def test_the_control_is_plain_or_named_by_value(con, variants, control, tested):
    con.execute(f"CREATE TABLE t AS SELECT ({variants})[1 + range % 2] AS arm, range::DECIMAL AS x FROM range(8)")
    assert con.sql(f"SELECT variant FROM ab_test('t', 'x', 'arm', {control})").fetchall() == [(tested,)]


def test_a_metric_that_never_varies_or_is_never_hit_gives_no_false_certainty(con):
    load(con, arm=np.arange(200) % 2, same=0.1, none=False, once=np.arange(200) == 0)
    found = result(con, "['same', 'none', 'once'], 'arm'")
    assert found.loc[:1, ["lower", "upper", "lift_lower", "p_value", "significant"]].isna().all(axis=None)
    assert not found.significant[2]
    assert found.lift.isna().tolist() == [False, True, False]
    assert found.lift_lower[2] == found.lift[2] == -1 < found.lift_upper[2]


@pytest.mark.parametrize("hits, size, control_size", [(3, 3, 3), (2, 2, 2), (4, 30, 14), (4, 20, 20)])
def test_a_small_arm_with_no_hit_is_not_taken_for_certain(con, hits, size, control_size):
    rows = np.arange(size + control_size)
    load(con, arm=rows < size, hit=rows < hits)
    found = result(con, f"'hit', 'arm', shares := [{control_size}, {size}]").iloc[0]
    assert stats.fisher_exact([[hits, size - hits], [0, control_size]]).pvalue > 0.05
    assert found.lower < 0 and not found.significant


@pytest.mark.parametrize(
    "rows, arguments, message",
    [
        ("FROM t WHERE arm = 'new'", "'spend', 'arm'", "has only the value 'new'; a test needs two"),
        ("FROM t", "'spend', 'arm', 'old'", "control is 'old', but column 'arm' has only 'control', 'new'"),
        ("FROM t", "'spend', 'pages'", "none of the variants '1', '2'.* is plainly the control"),
        ("FROM t", "'spend', 'spend'", "over 1,000 values"),
        ("SELECT * REPLACE (if(person = 1, upper(arm), arm) AS arm) FROM t", "'spend', 'arm'", "in two ways"),
        ("FROM t", "'spend', 'arm', together := 'pages'", "units are in more than one variant"),
        ("FROM t UNION ALL (SELECT * REPLACE ('new' AS arm) FROM t WHERE arm = 'control' LIMIT 1)", "'spend', 'arm'",
         "column 'person' seems to name the units, but 1 unit is in more than one variant"),
        ("FROM t", "['spend', 'pages'], 'arm', before := ['past']", "lists 1 columns for 2 metrics"),
        ("FROM t", "'spend', 'arm', shares := {control: 1, other: 1}", "shares lacks the variant 'new'"),
        ("FROM t", "'spend', 'arm', shares := [1, 0]", "a number above 0"),
        ("FROM t", "'arm', 'arm'", "column 'arm' in metrics is VARCHAR"),
    ],
)  # fmt: skip
def test_bad_input_is_refused(con, trial, rows, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"WITH own AS ({rows}) FROM ab_test('own', {arguments})").fetchall()


@pytest.mark.parametrize("name, person", [("user_id", "range // 10"), ("visitor", "'v' || range // 10")])
def test_people_are_seen_though_many_stray_but_not_if_visits_were_dealt(con, name, person):
    def test_with(arm):
        rows = f"SELECT {person} AS {name}, {arm} AS arm, hash(range // 10, 1) % 7 AS x FROM range(8000)"
        return con.sql(f"WITH own AS ({rows}) SELECT together FROM ab_test('own', 'x', 'arm')").fetchall()

    assert test_with("hash(range) % 2") == [(None,)]
    with pytest.raises(duckdb.Error, match=f"'{name}' seems to name the units, but 200 units are in more than one"):
        test_with("(hash(range // 10) % 2 + (range % 40 = 0)::INTEGER) % 2")


def test_tables_files_and_views_agree_on_many_threads_and_metrics(con, tmp_path):
    metrics = [f"m{number}" for number in range(25)]
    columns = ", ".join(f"hash(range, {number}) % 100 / 7 AS {name}" for number, name in enumerate(metrics))
    con.execute(f"""SET threads = 4; CREATE SCHEMA own;
        CREATE TABLE own.t AS SELECT range // 3 AS person, hash(person) % 2 AS arm, {columns} FROM range(6000);
        CREATE VIEW shuffled AS SELECT *, 7 AS rowid FROM own.t ORDER BY m0; CREATE VIEW "a view" AS FROM own.t;
        COPY own.t TO '{tmp_path}/t.parquet'; COPY own.t TO '{tmp_path}/t.csv'""")
    expected = result(con, f"{metrics}, 'arm'", "own.t")
    assert set(expected.n + expected.control_n) == {2000}
    for source in ("shuffled", f"{tmp_path}/t.parquet", f"{tmp_path}/t.csv"):
        pd.testing.assert_frame_equal(result(con, f"{metrics}, 'arm'", source), expected, check_dtype=False, rtol=1e-9)


@pytest.mark.parametrize("name, is_kept", [("t", False), ("t.parquet", False), ("a_view", True)])
def test_only_a_source_that_could_change_between_passes_is_copied(con, trial, tmp_path, monkeypatch, name, is_kept):
    monkeypatch.chdir(tmp_path)
    con.execute("COPY t TO 't.parquet'; CREATE VIEW a_view AS FROM t")
    [(_, plan)] = con.sql(f"EXPLAIN (FORMAT json) FROM ab_test('{name}', 'spend', 'arm')").fetchall()
    assert (plan.count('"READ_PARQUET"') + plan.count("memory.main.t") == 1) == is_kept


def test_detectable_is_found_four_times_in_five(con):
    arm = np.arange(100_000) % 2
    noise = np.random.default_rng(2).normal(10, 2, 100_000)
    load(con, g=np.arange(100_000) // 100, arm=arm, x=noise)
    lift = result(con, "'x', 'arm', by := 'g'").detectable.mean()
    con.execute(f"UPDATE t SET x = x + arm * 10 * {lift}")
    assert (result(con, "'x', 'arm', by := 'g'").p_value < 0.05).mean() == pytest.approx(0.8, abs=0.035)
