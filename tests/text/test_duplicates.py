import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import pair_confusion_matrix

import duckmine


def rows(con, query):
    return con.sql(query).fetchall()


def trigrams(text):
    text = " ".join((text or "").lower().split())
    return {text[start : start + 3] for start in range(max(len(text) - 2, 1))} - {""}


def brute_force(texts, threshold):
    """Each row's group and best similarity, from all pairs."""
    sets = CountVectorizer(analyzer=trigrams).fit_transform([*texts, "one"])[:-1]
    overlaps = (sets @ sets.T).toarray()
    sizes = overlaps.diagonal()
    similarities = overlaps / np.maximum(sizes + sizes[:, None] - overlaps, 1) * (1 - np.eye(len(texts)))
    return connected_components(similarities >= threshold)[1], similarities.max(axis=1)


def assert_exact(found, texts, threshold):
    groups, best = brute_force(texts, threshold)
    assert [similarity for _, similarity in found] == [each if each >= threshold else None for each in best]
    pairs = {(number, group) for (number, _), group, each in zip(found, groups, best, strict=True) if each >= threshold}
    assert sorted(number for number, _ in pairs) == list(range(1, len({group for _, group in pairs}) + 1))
    sizes = np.bincount([number or 0 for number, _ in found])[1:].tolist()
    assert sizes == sorted(sizes, reverse=True) and sum(sizes) == np.count_nonzero(best >= threshold)


def search(con, texts, threshold):
    con.register("given", pa.table({"text": pa.array(texts, pa.string())}))
    return rows(con, f"SELECT duplicate_group, similarity FROM near_duplicates('given', 'text', {threshold})")


@pytest.fixture(scope="module")
def lasting():
    with duckmine.connect(config={"threads": 3}) as connection:
        yield connection


@given(
    st.lists(st.none() | st.text("abÉé 東", max_size=14), min_size=1, max_size=40),
    st.sampled_from([0.01, 0.2, 1 / 3, 0.5, 0.6, 1]),
)
def test_short_texts_equal_brute_force(lasting, texts, threshold):
    assert_exact(search(lasting, texts, threshold), texts, threshold)


def misspelled(originals, count, length, errors, letters="abcdefghijkl"):
    random, letters = np.random.default_rng(count), list(letters)
    bases = [random.choice(letters, random.integers(length // 2, length)) for _ in range(originals)]
    texts = []
    for base in random.integers(originals, size=count):
        text = bases[base][random.integers(3) :].copy()
        text[random.integers(len(text), size=random.integers(errors + 1))] = random.choice(letters)
        texts.append("".join(text))
    return texts


@pytest.mark.parametrize("threshold", [0.15, 0.5, 0.8])
@pytest.mark.parametrize("originals, length, errors", [(500, 50, 5), (3, 60, 6), (1, 30, 5), (100, 500, 50)])
def test_small_and_large_groups_equal_brute_force(lasting, originals, length, errors, threshold):
    texts = misspelled(originals, 300 if length > 100 else 1500, length, errors)
    assert_exact(search(lasting, texts, threshold), texts, threshold)


def test_people_are_found_with_the_defaults(con, shared):
    shared("data/people.parquet")
    call = "near_duplicates('people', ['*'], exclude := ['id', 'person'])"
    people, groups = zip(*rows(con, f"SELECT person, coalesce(duplicate_group, -id) FROM {call}"), strict=True)
    (_, wrong), (missed, right) = pair_confusion_matrix(people, groups)
    assert 2 * right / (2 * right + wrong + missed) >= 0.97
    texts = rows(con, "SELECT concat_ws(' ', *COLUMNS(* EXCLUDE (id, person))) FROM people")
    assert_exact(rows(con, f"SELECT duplicate_group, similarity FROM {call}"), [text for (text,) in texts], 0.5)


def test_copies_are_searched_for_once(con, monkeypatch):
    from duckmine.kernels.text import similar_sets

    searched, link_similar = [], similar_sets.link_similar
    monkeypatch.setattr(
        similar_sets, "link_similar", lambda sets, t: searched.append(sets.shape[0]) or link_similar(sets, t)
    )
    con.execute("CREATE TABLE copies AS SELECT ['Ann Lee', 'ANN  LEE '][1 + range % 2] AS name FROM range(1_000_000)")
    assert rows(con, "SELECT DISTINCT duplicate_group, similarity FROM near_duplicates('copies', 'name')") == [(1, 1)]
    assert searched == [1]


def test_groups_are_apart_and_row_order_changes_nothing(con):
    texts = misspelled(300, 6000, 80, 4)
    con.from_arrow(pa.table({"id": range(6000), "text": texts})).select("*, nullif(id % 3, 0) AS part").create(
        "records"
    )
    con.execute("CREATE TABLE shuffled AS FROM records ORDER BY hash(id)")
    grouped = "FROM near_duplicates('shuffled', 'text', by := 'part') WHERE id % 3 = {} ORDER BY id"
    for part in range(3):
        assert rows(con, "SELECT duplicate_group, similarity " + grouped.format(part)) == search(
            con, texts[part::3], 0.5
        )


def test_a_value_is_the_same_text_in_any_type_and_missing_ones_match_nothing(con):
    con.execute("""
        CREATE TABLE records AS FROM (VALUES
            ('Zoë ΟΔΟΣ', 2100, NULL, NULL), ('zoe\u0308\xa0οδος', NULL, 2100, NULL),
            (' ZOË\tοδοσ', NULL, 'nan', 2100.0),
            (NULL, NULL, NULL, NULL), (NULL, NULL, 'nan'::DOUBLE, NULL), ('', NULL, NULL, NULL), (' ', NULL, NULL, NULL)
        ) v(name, whole, fraction, exact)""")
    assert rows(con, "SELECT duplicate_group FROM near_duplicates('records', ['*'], 1)") == [(1,)] * 3 + [(None,)] * 4
    with pytest.raises(duckdb.Error, match="threshold must be a number above 0 and at most 1"):
        rows(con, "FROM near_duplicates('records', ['*'], 0)")


def test_a_wide_table(con):
    columns = ", ".join(f"md5((range // 2 * 1000 + {number})::VARCHAR)[:5] AS c{number}" for number in range(500))
    con.execute(f"CREATE TABLE wide AS SELECT range AS id, {columns} FROM range(20)")
    found = rows(con, "SELECT list(id ORDER BY id) FROM near_duplicates('wide', ['*'], 0.9) GROUP BY duplicate_group")
    assert sorted(found) == [([first, first + 1],) for first in range(0, 20, 2)]
