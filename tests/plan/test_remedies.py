"""The SQL that an error advises is run, and gives the values."""

import re
from datetime import date, datetime

import duckdb
import pytest


def refusal(con, call):
    with pytest.raises(duckdb.Error) as error:
        con.sql(f"FROM {call}").fetchall()
    return str(error.value)


def converted(con, message):
    select = re.search(r"SELECT \* REPLACE \(.* AS \"x\"\)", message)[0]
    return [x for (x,) in con.sql(f"SELECT x FROM ({select} FROM t) ORDER BY y").fetchall()]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("(2000 + y // 4) || '-Q' || (1 + y % 4)", date(2000, 1, 1), date(2000, 4, 1)),
        ("'Q' || (1 + y % 4) || ' ' || (2000 + y // 4)", date(2000, 1, 1), date(2000, 4, 1)),
        ("printf('2024-W%02d', 1 + y)", date(2024, 1, 1), date(2024, 1, 8)),
        ("printf('%dM%02d', 2000 + y // 12, 1 + y % 12)", date(2000, 1, 1), date(2000, 2, 1)),
        (
            "strftime(TIMESTAMP '2026-01-06 09:29' + INTERVAL (y) DAY, '%d/%b/%y %-I:%M %p')",
            datetime(2026, 1, 6, 9, 29),
            datetime(2026, 1, 7, 9, 29),
        ),
    ],
)
def test_times_that_are_text(con, text, first, second):
    con.execute(f"CREATE TABLE t AS SELECT range y, {text} x FROM range(48)")
    assert converted(con, refusal(con, "forecast('t', 'y', 'x', 3)"))[:2] == [first, second]
    if isinstance(first, datetime):
        assert converted(con, refusal(con, "train('t', 'x', 'y')"))[0] == first


@pytest.mark.parametrize("call", ["train('t', 'x', 'y')", "box_stats('t', 'x')"])
def test_numbers_that_end_in_a_flag_are_kept(con, call):
    con.execute("CREATE TABLE t AS SELECT range y, if(y = 7, ':', y || if(y % 20 = 0, ' e', '')) x FROM range(6000)")
    message = refusal(con, call)
    assert len(message) < 400
    assert converted(con, message) == [None if y == 7 else y for y in range(6000)]


def test_many_odd_values_are_not_all_listed(con):
    con.execute("CREATE TABLE t AS SELECT range y, if(y % 20 = 0, 'see note ' || y, y::VARCHAR) x FROM range(6000)")
    message = refusal(con, "box_stats('t', 'x')")
    assert len(message) < 400
    assert converted(con, message)[:2] == [None, 1]
