from collections import Counter, defaultdict
from itertools import combinations

import duckdb
import pyarrow as pa
import pytest
from basket_helpers import differences
from hypothesis import given, settings
from hypothesis import strategies as st

import duckmine
from duckmine.sequences import patterns as plan

CON = duckmine.connect(config={"threads": 3})
LINES = st.lists(st.tuples(st.integers(0, 5), st.integers(-2, 3), st.sampled_from("abc")), min_size=1, max_size=30)


def brute_force(lines, min_count, max_size, max_gap):
    """Every pattern of every sequence, written out, with its count, support, confidence and lift."""
    events, counts = defaultdict(lambda: defaultdict(set)), Counter()
    for sequence, time, item in lines:
        events[sequence][time].add(item)
    for own in events.values():
        ends = set()  # each pattern with a time at which it can end
        for time in sorted(own):
            steps = [step for size in (1, 2, 3) for step in combinations(sorted(own[time]), size)]
            starts = {()} | {pattern for pattern, end in ends if max_gap is None or time - end <= max_gap}
            grown = ((*start, step) for start in starts for step in steps)
            ends |= {(pattern, time) for pattern in grown if sum(map(len, pattern)) <= (max_size or 99)}
        counts.update({pattern for pattern, _ in ends})
    found = {}
    for pattern, count in counts.items():
        if count >= min_count:
            confidence = count / counts[pattern[:-1]] if pattern[1:] else None
            lift = confidence and confidence * len(events) / counts[pattern[-1:]]
            found[pattern] = (sum(map(len, pattern)), count, count / len(events), confidence, lift)
    return found


def mined(con, call):
    rows = con.sql(f"FROM sequences({call})").fetchall()
    found = {tuple(map(tuple, pattern)): tuple(measures) for pattern, *measures in rows}
    assert len(found) == len(rows)
    return found


def store(lines):
    CON.register("lines", pa.table(list(map(list, zip(*lines, strict=True))), ["who", "time", "item"]))


@settings(max_examples=80)
@given(LINES, st.integers(1, 3), st.sampled_from([None, 1, 2, 4]), st.sampled_from([None, 0, 1, 2]))
def test_patterns_are_those_of_brute_force(lines, min_count, max_size, max_gap):
    store(lines)
    options = f"min_count := {min_count}, max_size := {max_size}, max_gap := {max_gap}".replace("None", "NULL")
    assert mined(CON, f"'lines', 'item', 'who', 'time', {options}") == brute_force(lines, min_count, max_size, max_gap)


@settings(max_examples=15)
@given(LINES, st.sampled_from([None, 1]))
def test_partitions_of_a_few_lines_give_the_same(lines, max_gap):
    store(lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_MOST_LINES", 8)
        found = mined(CON, f"'lines', 'item', 'who', 'time', min_count := 2, max_gap := {max_gap or 'NULL'}")
    assert found == brute_force(lines, 2, None, max_gap)


EXAMPLE = [(1, 0, "a"), (1, 2, "b"), (1, 2, "c"), (1, 9, "a"), (2, 0, "a"), (2, 1, "a"), (2, 3, "b"), (3, 5, "c")]


@pytest.mark.parametrize(
    ("time", "gap"),
    [
        ("DATE '2024-02-27' + time::INTEGER", "2"),
        ("DATE '2024-02-27' + time::INTEGER", "INTERVAL 2 DAYS"),
        ("TIMESTAMP '1969-12-31 23:59' + to_minutes(time)", "120"),
        ("TIMESTAMPTZ '2024-03-31 00:00Z' + to_hours(time)", "INTERVAL '150 minutes'"),
        ("(TIMESTAMP '2024-01-01' + to_milliseconds(time))::TIMESTAMP_NS", "0.002"),
        ("time * 10_000_000_000_007", "20_000_000_000_014"),
        ("time::DOUBLE", "2.5"),
    ],
)
def test_any_type_of_time_and_gap(time, gap):
    store(EXAMPLE)
    CON.execute(f"CREATE OR REPLACE TABLE typed AS SELECT 'id' || who AS who, {time} AS time, item FROM lines")
    assert mined(CON, f"'typed', 'item', 'who', 'time', max_gap := {gap}") == brute_force(EXAMPLE, 1, None, 2)


def test_lists_of_items_keep_their_type_and_missing_values_follow_itemsets(con):
    con.execute("""CREATE TABLE t AS FROM (VALUES (1, 1, [10, 9, 9]), (1, 2, [9, NULL]), (2, 1, []), (3, NULL, [9]),
                                                  (NULL, 1, [9])) t(who, time, items)""")
    found = mined(con, "'t', 'items', 'who', 'time', 0.5")
    assert set(found) == {((9,),), ((10,),), ((9, 10),), ((9,), (9,)), ((10,), (9,)), ((9, 10), (9,))}
    assert {measures[2] for measures in found.values()} == {0.5}


def test_one_long_sequence(con):
    con.execute("CREATE TABLE t AS SELECT 1 AS who, range AS time, 'a' AS item FROM range(700)")
    query = "SELECT count(*), max(len(pattern)) FROM sequences('t', 'item', 'who', 'time')"
    assert con.sql(query).fetchall() == [(700, 700)]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("chr(97 + (range % 9)::INTEGER) AS item", "max_results := 5000", "more than 5,000 patterns; raise min_supp"),
        ("if(range = 3, 'Tea', 'tea') AS item", "max_size := 2", "spells one level in two ways"),
        ("1 AS item", "max_gap := INTERVAL 1 MONTH", "in days or less"),
        ("1 AS item", "max_gap := -1", "0 or more"),
        ("1 AS item", "min_support := 5", "use min_count"),
    ],
)
def test_refusals(con, columns, options, message):
    con.execute(
        f"CREATE TABLE t AS SELECT 1 AS who, DATE '2020-01-01' + range::INTEGER AS day, {columns} FROM range(99)"
    )
    with pytest.raises(duckdb.Error, match=message):
        mined(con, f"'t', 'item', 'who', 'day', {options}")


@pytest.mark.parametrize("options", ["0.01", "0.01, max_gap := 2, by := 'uneven'"])
def test_beyond_memory_the_answer_is_the_same(tmp_path, monkeypatch, options):
    split, splits = plan._split, []
    monkeypatch.setattr(plan, "_split", lambda *given: splits.append(given[-1].max()) or split(*given))
    with duckmine.connect(tmp_path / "large.duckdb", config={"threads": 2}) as con:
        con.execute("""CREATE TABLE t AS
            SELECT (range % 90000)::INTEGER AS who, least(who % 20, 2)::TINYINT AS uneven,
                   (hash(range, 1) % 9)::TINYINT AS time, (40 ^ (hash(range) / 2 ^ 64))::TINYINT AS item
            FROM range(800000); CHECKPOINT""")
        call = f"FROM sequences('t', 'item', 'who', 'time', {options})"
        con.execute(f"CREATE TABLE whole AS {call}")
        assert not splits
        con.execute(f"SET memory_limit = '48MB'; CREATE TABLE in_passes AS {call}")
        assert splits[0] > 1
        assert con.sql("SELECT max(size) FROM whole").fetchall()[0][0] >= 3
        assert not differences(con, "FROM whole", "FROM in_passes")
