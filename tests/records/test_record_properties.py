"""What holds of any table, and the edit distance beside DuckDB's."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duckmine

TEXTS = st.none() | st.text("abé東 .-/1209", max_size=12) | st.dates().map(str) | st.floats(-1e3, 1e3).map(str)
ROWS = st.lists(st.tuples(TEXTS, TEXTS, TEXTS), min_size=1, max_size=12)


@pytest.fixture(scope="module")
def lasting():
    with duckmine.connect(config={"threads": 3}) as connection:
        yield connection


def register(con, name, rows):
    columns = {name: pa.array(values, pa.string()) for name, values in zip("abc", zip(*rows, strict=True), strict=True)}
    con.register(name, pa.table({"id": range(len(rows)), **columns}))


@pytest.mark.slow
@given(ROWS, st.booleans())
def test_pairs_are_listed_once_and_a_threshold_only_filters_them(lasting, rows, has_reference):
    register(lasting, "given", rows + rows[::2])
    register(lasting, "known", rows[::-1])
    reference = "'known'" if has_reference else "NULL"
    call = f"SELECT id, match, probability FROM link_records('given', ['*'], 'id', {reference}, {{}})"
    loose = lasting.sql(call.format(0.1)).fetchall()
    assert len({pair[:2] for pair in loose}) == len(loose)
    assert all(0.1 <= probability <= 1 and (has_reference or id < match) for id, match, probability in loose)
    assert sorted(lasting.sql(call.format(0.7)).fetchall()) == sorted(pair for pair in loose if pair[2] >= 0.7)

    exclusive = lasting.sql(call.format("0.1, one_to_one := true")).fetchall()
    ends = [(0, id) for id, _, _ in exclusive] + [(int(has_reference), match) for _, match, _ in exclusive]
    assert len(set(ends)) == len(ends) and bool(exclusive) >= has_reference * bool(loose)


@given(
    st.text("abc", min_size=8, max_size=12),
    st.lists(st.tuples(st.integers(0, 7), st.text("abc", max_size=2)), max_size=3),
)
def test_a_typo_is_one_edit(lasting, word, changes):
    other = word
    for place, letters in changes:
        other = other[:place] + letters + other[place + 1 :]
    register(lasting, "given", [("zoe quill", "4 elm street", each) for each in (word, other)])
    [(agrees,)] = lasting.sql(
        "SELECT reasons[3].agrees FROM link_records('given', ['*'], 'id', threshold := 1e-3)"
    ).fetchall()
    [(edits,)] = lasting.execute("SELECT damerau_levenshtein(?, ?)", [word, other]).fetchall()
    assert (agrees == "exact", agrees == "typo") == (edits == 0, edits == 1)
