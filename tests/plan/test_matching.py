"""A second table whose types and spellings differ from the first's gives the first's answers, or an error."""

import itertools
from functools import cache

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_cases import column

import duckmine
from duckmine.plan import matching
from duckmine.publishing.scoring_query import scoring_query

CON = duckmine.connect()

# Two values in each of the types that DuckDB may guess for them, or that a data frame or Parquet file may hold.
FORMS = {
    "flags": ["[true, false]", "['Yes', 'No']", "['Y', 'N']::ENUM('N', 'Y')[]", "['true', 'false']"],
    "bits": ["[true, false]", "[1, 0]", "[1, 0]::DOUBLE[]", "['1', '0']"],
    "codes": ["[7, 12]", "[7, 12]::DOUBLE[]", "[7, 12]::DECIMAL(5, 2)[]", "['7', '12']", "[7, 12]::HUGEINT[]"],
    "long codes": ["[9007199254740993, 9007199254740992]", "['9007199254740993', '9007199254740992']"],
    "fractions": ["[0.1, 2.5]::DOUBLE[]", "[0.1, 2.5]::FLOAT[]", "[0.1, 2.5]::DECIMAL(4, 2)[]", "['0.10', '2.50']"],
    "days": [
        "['2020-01-02', '2021-03-04']::DATE[]",
        "['2020-01-02', '2021-03-04']::TIMESTAMP[]",
        "['2020-01-02 01:00+01', '2021-03-04 00:00+00']::TIMESTAMPTZ[]",
        "['2020-01-02', '2021-03-04']",
    ],
    "words": ["['Zürich', 'north']", "[' zu\u0308rich', 'NORTH ']", "['ZÜRICH', 'north']::ENUM('ZÜRICH', 'north')[]"],
}


def is_text(form):
    return form.startswith("['") and ("::" not in form or "ENUM" in form)


PAIRS = [
    pair
    for name, forms in FORMS.items()
    for pair in itertools.permutations(forms, 2)
    if name == "words" or not all(map(is_text, pair))  # between two texts, 'Y' is not 'Yes'
]
ROWS = "SELECT range AS id, ({})[1 + id % 2] AS x, 10 * (id % 2) + id // 2 % 3 AS y, nullif(y, 1) AS z FROM range(12)"
LINEAR = "WITH m AS (FROM train('known', 'x', 'y', 'linear_regression', categorical := 'x'))"
GROUPED = "WITH m AS (FROM train('known', 'id', 'y', 'linear_regression', by := 'x'))"
RULE = "[x] antecedent, [({known})[2 - id % 2]] consequent, id % 2 confidence, 1 lift"
RULES = f"WITH r AS (SELECT DISTINCT {RULE} FROM known)"
MEETINGS = [
    f"{LINEAR} SELECT round(prediction, 9) FROM predict('new', 'm')",
    f"{GROUPED} SELECT round(prediction, 9) FROM predict('new', 'm', by := 'x')",
    "SELECT round(y, 9) FROM standardize('new', 'y', reference := 'known', by := 'x')",
    "SELECT boxplot_score FROM boxplot_score('new', 'y', reference := 'known', by := 'x')",
    "SELECT z FROM impute('new', 'z', reference := 'known', by := 'x')",
    "SELECT z FROM impute('new', 'z', 'knn', 2, predictors := 'x', categorical := 'x', reference := 'known')",
    "WITH both_ AS (SELECT known.x AS a, new.x AS p FROM known JOIN new USING (id)) "
    "SELECT accuracy FROM classification_metrics('both_', 'a', 'p')",
    "WITH both_ AS (SELECT known.x AS a, new.x AS p FROM known JOIN new USING (id)) "
    "SELECT count FROM confusion_matrix('both_', 'a', 'p')",
    f"{RULES} SELECT confidence FROM recommend('new', 'x', 'r', 'id')",
    "WITH r AS (SELECT DISTINCT x, [y] antecedent, [99] consequent, id % 2 confidence, 1 lift FROM known) "
    "SELECT confidence FROM recommend('new', 'y', 'r', 'id', by := 'x') ORDER BY basket",
    "WITH r AS (SELECT DISTINCT ['x=' || x] antecedent, ['y'] consequent, id % 2 confidence, 1 lift FROM known) "
    "SELECT confidence FROM recommend('new', ['x', 'y'], 'r', 'id', categorical := ['x', 'y']) ORDER BY basket",
]


def answers(known, new, queries=MEETINGS):
    CON.execute(
        f"CREATE OR REPLACE TABLE known AS {ROWS.format(known)}; CREATE OR REPLACE TABLE new AS {ROWS.format(new)}"
    )
    return [column(CON, query.replace("{known}", known)) for query in queries]


@cache
def answers_on_plain_text():
    return answers("['a', 'b']", "['a', 'b']")


@pytest.mark.parametrize(("known", "new"), PAIRS)
def test_two_tables_meet_by_value_in_every_function(known, new):
    expected = answers_on_plain_text()
    assert all(each and None not in each for each in expected)
    for query, found, wanted in zip(MEETINGS, answers(known, new), expected, strict=True):
        assert found == wanted, query
    for trained, by, wanted in zip((LINEAR, GROUPED), ([], ["x"]), expected, strict=False):
        CON.execute(f"CREATE OR REPLACE TABLE m AS {trained} FROM m")
        if "2020" not in new or not is_text(new):  # a view on such text is not live
            assert (
                column(CON, f"SELECT round(prediction, 9) FROM ({scoring_query(CON, 'new', 'new', 'm', by, '')})")
                == wanted
            )


@pytest.mark.parametrize(("known", "new"), [pair for pair in PAIRS if "2020" not in pair[1] or not is_text(pair[1])])
def test_model_sql_meets_a_column_of_another_type(known, new):
    [expected] = answers(known, new, MEETINGS[:1])
    [sql] = column(CON, f"{LINEAR} FROM model_sql('m')")
    assert column(CON, f"SELECT round({sql}, 9) FROM new") == expected


TEXTS = st.one_of(
    st.text(" \t\xa0aAéE\u0301ßẞıIİςσΣǅ", max_size=3),
    st.sampled_from(["Yes", " y", "TRUE", "0", "-0.0", "1.0", "1e3", "1000", "0.1", "007", "7", "1e30", "inf", "n"]),
    st.sampled_from(
        ["2020-01-02", "2020-01-02T00:00:00", "2020-01-02 01:00:00+01", "2020-01-02T00:00:00Z", "10:30", "10:30:00"]
    ),
)


@given(st.lists(TEXTS, min_size=12, max_size=12))
def test_python_and_sql_read_texts_alike(texts):
    for reading in (matching.TEXT, matching.BOOLEAN, matching.EXACT_NUMBER, matching.FLOAT, matching.MOMENT):
        keys = [key for (key,) in CON.execute(f"SELECT {reading.key('t')} FROM unnest(?) u(t)", [texts]).fetchall()]
        values = [matching.fold(text) if reading.value(text) is None else reading.value(text) for text in texts]
        assert list(map(keys.index, keys)) == list(map(values.index, values))


def fit(con, levels, extra=""):
    con.execute(f"CREATE TABLE t AS SELECT {levels}[1 + range % 3] AS x, 100 * (1 + range % 3) AS y FROM range(9)")
    con.execute(f"CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression'{extra})")


def predicted(con, value):
    return column(con, f"WITH new AS (SELECT {value} AS x) SELECT round(prediction, 6) FROM predict('new', 'm')")[0]


def test_a_boolean_meets_the_level_that_it_was_read_from(con):
    fit(con, "['No', 'No service', 'Yes']")
    assert [predicted(con, value) for value in ("true", "false", "'yes'", "'y'")] == [300, 100, 300, 200]


@pytest.mark.parametrize(
    ("levels", "value", "message"),
    [
        ("['north', 'North', 'south']", "'NORTH'", "'NORTH', which could be 'North' or 'north'"),
        ("['1', '01', '2']", "1.0::DOUBLE", "could be '01' or '1'"),
        ("['a', 'b', 'c']", "7", "'x' is INTEGER, but VARCHAR in the model"),
        ("[1, 2, 3]", "DATE '2020-01-01'", "'x' is DATE, but INTEGER in the model"),
        ("[0.5, 1.5, 2.5]", "'1,5'", "its value '1,5' does not read so"),
        ("['2020-01-01', '2020-01-02', '2020-01-03']::DATE[]", "'02/01/2020'", "its value '02/01/2020'"),
    ],
)
def test_an_ambiguous_value_is_refused(con, levels, value, message):
    fit(con, f"({levels})", ", categorical := 'x'")
    with pytest.raises(duckdb.Error, match=f"predict: column .*{message}"):
        predicted(con, value)


def test_a_number_in_text_is_read_and_any_other_text_is_shown(con):
    fit(con, "[1, 2, 3]")
    assert [predicted(con, value) for value in ("' 2.5'", "' '", "NULL::VARCHAR")] == [250, None, None]
    with pytest.raises(duckdb.Error, match=r"column 'x' has the text 'NA'.*nullif"):
        predicted(con, "'NA'")


@pytest.mark.parametrize(
    "call",
    [
        "standardize('new', 'y', reference := 'known', by := 'x')",
        "impute('new', 'y', reference := 'known', by := 'x')",
        "confusion_matrix('both_', 'a', 'x')",
    ],
)
def test_an_ambiguous_group_or_label_is_refused(con, call):
    con.execute("CREATE TABLE known AS SELECT unnest(['Yes', 'yes']) x, 1 y; CREATE TABLE new AS SELECT true x, 1 y")
    con.execute("CREATE TABLE both_ AS SELECT known.x AS a, new.x FROM known, new")
    with pytest.raises(duckdb.Error, match=r"column 'x' has the value .*true.*could be .*Yes.* or .*yes"):
        con.execute(f"FROM {call}").fetchall()


def test_an_unseen_region_has_the_average_effect(con):
    con.execute("CREATE TABLE c AS FROM duckmine_demo('customers'); CREATE TABLE new AS SELECT 'mars' AS region")
    con.execute("CREATE TABLE m AS FROM train('c', 'region', 'spend', 'linear_regression')")
    [mean], [sql] = column(con, "SELECT avg(spend) FROM c"), column(con, "FROM model_sql('m')")
    assert con.sql(f"SELECT prediction, {sql} FROM predict('new', 'm')").fetchall() == [pytest.approx((mean, mean))]
    assert round(mean) == 239


@pytest.mark.parametrize(("own", "other"), [("TIMESTAMP", "DATE"), ("DATE", "TIMESTAMP"), ("DATE", "VARCHAR")])
def test_dates_and_timestamps_meet_on_one_scale(con, own, other):
    con.execute(f"CREATE TABLE known AS SELECT (DATE '2020-01-01' + range::INTEGER)::{other} AS x FROM range(30)")
    con.execute(f"CREATE TABLE new AS SELECT '2020-01-10'::{own} AS x")
    assert column(con, "FROM standardize('new', 'x', reference := 'known')") == [pytest.approx(-0.625, abs=1e-3)]
    assert column(con, "SELECT boxplot_score FROM boxplot_score('new', 'x', 'known')") == [pytest.approx(5.5 / 15)]
    con.execute("UPDATE new SET x = NULL; DELETE FROM known WHERE x::DATE = '2020-01-30'")
    assert column(con, "SELECT x::DATE::VARCHAR FROM impute('new', 'x', reference := 'known')") == ["2020-01-15"]


def test_a_date_is_compared_with_a_timestamp_in_days(con):
    con.execute("CREATE TABLE t AS SELECT DATE '2020-01-01' AS a, TIMESTAMP '2020-01-02 12:00' AS p")
    assert column(con, "SELECT mae FROM regression_metrics('t', 'a', 'p')") == [1.5]


@pytest.mark.parametrize(("collation", "spelling"), [("NOCASE", "É"), ("NOACCENT", "e")])
def test_groups_that_a_collation_merges_all_get_predictions(con, collation, spelling):
    con.execute(f"CREATE TABLE t (g VARCHAR COLLATE {collation}, h INTEGER, x DOUBLE, y DOUBLE)")
    con.execute(f"INSERT INTO t SELECT ['é', '{spelling}'][1 + (i + i // 4) % 2], i // 4, i, 2 * i FROM range(8) r(i)")
    con.execute("CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := ['g', 'h'])")
    found = column(con, "SELECT prediction FROM predict('t', 'm', by := ['g', 'h'])")
    assert found == pytest.approx(list(range(0, 16, 2)))


def test_a_fill_is_spelled_as_its_column_or_refused(con):
    con.execute(
        "CREATE TABLE flags AS SELECT unnest([true, true, NULL]) x; "
        "CREATE TABLE words AS SELECT unnest(['Yes', NULL]) x"
    )
    assert column(con, "FROM impute('words', 'x', reference := 'flags')") == ["Yes", "Yes"]
    con.execute("INSERT INTO words VALUES ('No service'), ('No service')")
    with pytest.raises(duckdb.Error, match="a fill for column 'x' does not fit BOOLEAN"):
        column(con, "FROM impute('flags', 'x', reference := 'words')")


@pytest.mark.parametrize(("mined", "bought"), list(itertools.permutations(["true", "'Yes'", "1"], 2)))
def test_rules_of_wide_baskets_meet_flags_that_were_read_another_way(con, mined, bought):
    con.execute(
        f"CREATE TABLE old AS SELECT {mined} AS a, true AS b; "
        f"CREATE TABLE new AS SELECT 1 id, {bought} AS a, false AS b"
    )
    con.execute("CREATE TABLE r AS FROM assoc_rules('old', ['a', 'b'])")
    assert column(con, "SELECT item FROM recommend('new', ['a', 'b'], 'r', 'id')") == ["b"]


def test_positive_meets_text_by_value(con):
    con.execute("CREATE TABLE t AS FROM (VALUES ('Yes', 2), ('No', 1)) v(a, s)")
    assert column(con, "SELECT auc FROM ranking_metrics('t', 'a', 's', positive := true)") == [1]


@pytest.mark.parametrize("new", ["[NULL, NULL]::VARCHAR[]", "['', ' 4']", "[NULL, '4']::ENUM('4')[]", "[NULL, 4]"])
@pytest.mark.parametrize(
    "call", ["impute('{}', 'x', 'mean', {})", "standardize('{}', 'x', {})", "boxplot_score('{}', 'x', {})"]
)
def test_a_column_that_is_text_or_whole_by_chance_is_read_as_its_reference(con, call, new):
    con.execute("CREATE TABLE past AS SELECT range / 2 AS x FROM range(8)")
    con.execute(f"CREATE TABLE new AS FROM unnest({new}) u(x)")
    con.execute("CREATE TABLE clean AS SELECT try_cast(x::VARCHAR AS DOUBLE) AS x FROM new")
    found, expected = (con.sql("FROM " + call.format(name, "reference := 'past'")) for name in ("new", "clean"))
    assert found.fetchall() == expected.fetchall()


def test_a_data_frames_categories_are_read_as_flags_and_dates(con):
    con.execute("""CREATE TABLE t AS SELECT range % 2 = 0 AS flag, DATE '2020-01-01' + range::INTEGER AS day,
        range + 9 * flag::INTEGER AS y FROM range(9);
        CREATE TABLE m AS FROM train('t', '*', 'y', 'linear_regression');
        CREATE TABLE new AS SELECT 'Yes'::ENUM('No', 'Yes') AS flag, '2020-01-03'::ENUM('2020-01-03') AS day""")
    assert column(con, "SELECT prediction FROM predict('new', 'm')") == pytest.approx([11])
