"""`column_profile` names what `train` refuses and what it should not take, and its remedies run as they are."""

import re
from datetime import datetime, timedelta

import duckdb
import pytest
from conftest import SHARED
from pasting import with_remedies


def table(con, value, name="x", rows=400):
    con.execute(f"""
        CREATE OR REPLACE TABLE t AS
        SELECT {value} AS "{name}", hash(i, 1) % 70 AS other, hash(i, 2) % 2 = 0 AS hit
        FROM (SELECT range AS i, (hash(range) % 50)::INTEGER AS n FROM range({rows}))""")


def warnings_of(con, source="t", target="hit", options=""):
    query = f"SELECT unnest(warnings) FROM column_profile('{source}', target := '{target}'{options})"
    return [warning for (warning,) in con.sql(query).fetchall()]


def converted(con, warning):
    select = re.search(r'SELECT \* REPLACE \(.* AS "x"\)', warning)[0]
    return [x for (x,) in con.sql(f"SELECT x FROM ({select} FROM t)").fetchall()]


REFUSED = {
    "'C-' || i": "is no category",
    "'The parcel came late and nobody at shop ' || n || ' said sorry'": "is free text",
    "['north', 'North ', 'south'][1 + n % 3]": "spells one level in two ways",
    "['north', 'north' || chr(13), 'south'][1 + n % 3]": "spells one level in two ways",
    "if(n = 3, 'NA', n::VARCHAR)": "is text but holds numbers",
    "strftime(DATE '2020-12-01' + n, '%d %b %Y')": "is text but holds dates",
    "strftime(DATE '2020-12-01' + n, '%Y-%m-%d 09:54:34 -0800')": "is text but holds dates",
    "if(i = 3, '1.0.19', strftime(DATE '2020-12-01' + n, '%-m/%-d/%Y'))": "is text but holds dates",
    "'Rs' || 1000 * i": "is text but holds numbers with a unit",
    "if(n = 3, 'inf'::DOUBLE, n)": "holds an infinity",
    "if(n = 3, 'infinity'::DATE, DATE '2020-01-01' + n)": "holds an infinity",
    "[n, if(n = 3, '-inf'::DOUBLE, n)]": "holds an infinity",
    "MAP {'a': if(n = 3, 'inf'::DOUBLE, n)}": "holds an infinity",
    "range(1 + n % 2)": "has lists of 1 and of 2 numbers",
    "[]::INTEGER[]": "has only empty lists",
    "{a: n}": "is STRUCT(a INTEGER)",
}


@pytest.mark.parametrize("value", REFUSED)
def test_what_train_refuses_is_named_and_the_remedy_works(con, value):
    table(con, value)
    with pytest.raises(duckdb.Error, match="column 'x"):
        con.sql("FROM train('t', ['*'], 'hit')").fetchall()
    warnings = warnings_of(con)
    assert any(warning.startswith(f"Column 'x' {REFUSED[value]}") for warning in warnings), warnings
    assert con.sql(with_remedies(warnings, "t", "hit")).fetchall()


@pytest.mark.parametrize(
    ("value", "numbers"),
    [
        ("['($1,200.50)', '$3.25', 'NA', '$7.00'][1 + i % 4]", [-1200.5, 3.25, None, 7]),
        ("['12,5-', '−3,25', '4,0', '1,0'][1 + i % 4]", [-12.5, -3.25, 4, 1]),
        ("['1,250', '?', '3', '4'][1 + i % 4]", [1250, None, 3, 4]),
        ("if(i % 15 = 1, 'see note ' || i, '$' || i)", [0, None, 2, 3]),
        ("['0', 'NA', '?', '1'][1 + i % 4]", [0, None, None, 1]),  # a category to `train`, until the marks are gone
        ("1000 + i % 21 || ' CC'", [1000, 1001, 1002, 1003]),
        ("format('Rs. {:,}', 1_000_000 + i)", [1_000_000, 1_000_001, 1_000_002, 1_000_003]),
        ("i % 9 || ',5 m²'", [0.5, 1.5, 2.5, 3.5]),
        ("i % 9 - 2 || '°C'", [-2, -1, 0, 1]),
        ("'₹' || i % 9", [0, 1, 2, 3]),
        ("['1 year', '2 Years', 'n/a', i % 20 || ' years'][1 + i % 4]", [1, 2, None, 3]),
        ("i % 41 || if(i % 11 = 1, 'k', 'M')", [0, None, 2, 3]),
        ("if(i = 2, '1.234,5', (100 * i)::VARCHAR) || ' kg'", [0, 100, 1234.5, 300]),
    ],
)
def test_one_remedy_gives_the_numbers(con, value, numbers):
    table(con, value)
    (warning,) = warnings_of(con)
    assert converted(con, warning)[:4] == numbers


def test_a_second_unit_is_named_before_it_is_lost(con):
    table(con, "n || if(i % 10 = 1, ' km/kg', ' kmpl')")
    assert re.search(r"and also '\d+ km/kg'; put such values in that unit, or they become NULL", warnings_of(con)[0])


def test_one_odd_number_among_very_many_decides_the_remedy(con):
    table(con, "if(i = 1, '1,234.5', (i / 4)::VARCHAR)", rows=30_000)
    assert converted(con, warnings_of(con)[0])[:3] == [0, 1234.5, 0.5]


def in_formats(*formats, first="2020-12-01"):
    texts = [f"strftime(DATE '{first}' + i::INTEGER, '{each}')" for each in formats]
    return f"[{', '.join(texts)}][1 + i % {len(formats)}]"


def test_dates_in_several_formats_get_one_remedy(con):
    table(con, in_formats("%Y-%m-%d", "%m/%d/%y", "%B %-d, %Y", "%m/%d/%Y"))
    (warning,) = warnings_of(con)
    assert converted(con, warning) == [datetime(2020, 12, 1) + timedelta(days) for days in range(400)]


def test_dates_that_a_spreadsheet_rewrote_keep_the_order_of_the_others(con):
    day = "DATE '2020-12-01' + i::INTEGER"
    table(con, f"if(day({day}) <= 12, {in_formats('%m-%d-%Y')}, {in_formats('%-m/%d/%Y')})")
    assert converted(con, warnings_of(con)[0]) == [datetime(2020, 12, 1) + timedelta(days) for days in range(400)]


def test_day_first_and_month_first_are_never_read_together(con):
    table(con, in_formats("%d/%m/%Y", "%m/%d/%Y"))
    assert not any("strptime" in warning for warning in warnings_of(con))


def test_years_of_two_digits_that_land_in_the_future_are_named(con):
    table(con, in_formats("%d/%m/%y", first="1955-01-01"))
    assert "take 100 years off any that come out as late as 2056" in warnings_of(con)[0]


def test_a_repeated_header_is_named_with_the_filter_that_drops_it(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT 'kind ' || range % 3 AS kind, (range % 9)::VARCHAR AS x, ['yes', 'no'][1 + range % 2] AS hit
        FROM range(99) UNION ALL VALUES ('kind', 'x', 'hit'), ('kind', 'x', 'hit')""")
    header, numbers = warnings_of(con)
    assert header.startswith("The header is repeated in 2 rows") and "from a repeated header" in numbers
    con.execute(f"CREATE VIEW kept AS FROM t {re.search('WHERE .* NULL', header)[0]}")
    assert con.table("kept").shape[0] == 99


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("n % 2", "only the values 0 and 1"),
        ("['yes', 'Yes', 'no'][1 + n % 3]", "two ways"),
        ("if(n = 3, 'NA', n::VARCHAR)", "holds numbers"),
        ("if(n = 3, 'inf'::DOUBLE, n)", "an infinity"),
    ],
)
def test_the_target_is_checked_too(con, value, message):
    table(con, value)
    (warning,) = warnings_of(con, target="x")
    assert message in warning
    assert con.sql(with_remedies([warning], "t", "x")).fetchall()


def test_a_target_of_one_class_or_of_too_many(con):
    table(con, "'a'")
    assert "never varies" in warnings_of(con, target="x")[0]
    table(con, "'class ' || i", rows=1001)
    assert "1,001 classes" in warnings_of(con, target="x")[0]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("x", "7", "the same value in every row"),
        ("x", "NULL::DOUBLE", "has no values"),
        ("x", "(hash(i, 1) % 70)::DOUBLE", "'other' is a copy of 'x'"),
        ("x", "i + 1", "only numbers the rows"),
        ("it's id", "7 * i", "is an id, though"),
        ("OrderID", "greatest(i, 2)", "an id that repeats, with 398 values in 400 rows; find"),
        ("userId", "(i // 3)::DOUBLE", "an id that repeats, with 134 values"),
        ("customer_id", "'C' || i // 4", "an id that repeats, with 100 values.*together := 'customer_id'"),
    ],
)
def test_columns_that_should_be_left_out(con, name, value, message):
    table(con, value, name)
    (warning,) = warnings_of(con)
    assert re.search(message, warning)
    assert con.sql(with_remedies([warning], "t", "hit")).fetchall()


@pytest.mark.parametrize(
    ("code", "others"),
    [
        ("-999", "n - 20"),
        ("-999", "1000 * n"),
        ("-9999.0", "n / 7"),
        ("-1", "n + 1"),
        ("99", "n % 9"),
        ("97 + i % 3", "n % 9"),
        ("999.9", "n * 1.5"),
        ("DATE '1900-01-01'", "DATE '1980-01-01' + 200 * n"),
        ("TIMESTAMP '9999-12-31 23:59:59'", "DATE '2020-01-01' + n"),
        ("'-1'", "['red', 'blue'][1 + n % 2]"),
        ("'?'", "['red', 'blue'][1 + n % 2]"),
        ("['NA', ''][1 + i % 2]", "['red', 'blue', 'green'][1 + n % 3]"),
    ],
)
def test_codes_for_a_missing_value_are_made_null(con, code, others):
    table(con, f"if(i < 40, {code}, {others})")
    (warning,) = warnings_of(con)
    assert "in 40 rows, which may stand for a missing value" in warning
    assert [x is None for x in converted(con, warning)] == [True] * 40 + [False] * 360


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rating", "n % 5 - 2"),
        ("degrees", "n - 1"),
        ("age", "50 + n"),
        ("price", "[99, 199, 299, 999][1 + n % 4]"),
        ("pressure", "999 + n"),
        ("mostly_zero", "if(n < 45, 0, exp(n / 5))"),
        ("flag", "if(n < 5, 'Y', NULL)"),
        ("country", "['US', 'NA', 'DE', 'FR'][1 + n % 4]"),
        ("answer", "['none', 'unknown', 'some'][1 + n % 3]"),
        ("store_id", "n"),
        ("term", "[36, 60][1 + n % 2] || ' months'"),
        ("seat", "n || ['A', 'B', 'C'][1 + i % 3]"),
        ("floor", "4 + n % 9 || 'th'"),
        ("grade", "'R' || n"),
        ("android", "n % 7 || ['.1', '.2', '.0.3'][1 + i % 3] || ' and up'"),
        ("urban", "['urban', 'rural'][1 + n % 2]"),
        ("version", "n % 3 || '.' || n % 7 || '.' || n"),
        ("paid", "7 * i"),
        ("year", "1600 + i"),
        ("day", "DATE '1970-01-01' + i::INTEGER"),
        ("shuffled", "hash(399 - i, 1) % 70"),
        ("tags", "['a', 'b' || n]"),
        ("embedding", "[n, i]"),
    ],
)
def test_a_clean_column_gets_no_warning(con, name, value):
    table(con, value, name)
    assert warnings_of(con) == []


def test_a_column_in_categorical_is_taken_as_it_is(con):
    table(con, "'C-' || i")
    assert warnings_of(con, options=", categorical := 'x'") == []


def test_the_telco_file_has_two_problems(con, shared):
    path = str(SHARED / "data/telco.csv")
    warnings = warnings_of(con, path, "Churn")
    assert [warning.split("'")[1] for warning in warnings] == ["customerID", "TotalCharges"]
    assert con.sql(with_remedies(warnings, path, "Churn")).fetchall()
