import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import CountVectorizer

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


def test_people_written_as_one_text_equal_brute_force(con, shared):
    shared("data/people.parquet")
    texts = [text for (text,) in rows(con, "SELECT concat_ws(' ', *COLUMNS(* EXCLUDE (id, person))) FROM people")]
    assert_exact(search(con, texts, 0.5), texts, 0.5)


@pytest.mark.slow
def test_more_threads_do_not_get_a_call_refused():
    texts = (
        "SELECT md5((range // 2)::VARCHAR) || md5((range // 2 + 1e6)::VARCHAR) || range % 2 AS text FROM range(60_000)"
    )
    with duckmine.connect(config={"threads": 64, "memory_limit": "500MB"}) as con:
        con.execute(f"CREATE TABLE texts AS {texts}")
        groups = (
            "SELECT count(DISTINCT duplicate_group), count(duplicate_group) FROM near_duplicates('texts', 'text', 0.9)"
        )
        assert rows(con, groups) == [(30_000, 60_000)]


@pytest.mark.parametrize("spare_bytes, threads", [(0, 1), (1e9, 3)])
def test_only_as_many_threads_search_as_have_room(lasting, monkeypatch, spare_bytes, threads):
    from duckmine.kernels.text import similar_sets
    from duckmine.text import duplicates

    started, parallel_map = [], similar_sets.parallel_map
    monkeypatch.setattr(duplicates, "_memory_left_by", lambda texts: spare_bytes)
    monkeypatch.setattr(
        similar_sets, "parallel_map", lambda work, items: started.append(len(items)) or parallel_map(work, items)
    )
    texts = misspelled(300, 900, 50, 5)
    assert_exact(search(lasting, texts, 0.5), texts, 0.5)
    assert started == [threads]


def test_copies_are_searched_for_once(con, monkeypatch):
    from duckmine.kernels.text import similar_sets

    searched, link_similar = [], similar_sets.link_similar
    monkeypatch.setattr(
        similar_sets, "link_similar", lambda sets, *rest: searched.append(sets.shape[0]) or link_similar(sets, *rest)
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


def test_case_and_spacing_do_not_count_and_missing_texts_match_nothing(con):
    texts = ["Zoë ΟΔΟΣ", "zoe\u0308\xa0οδος", " ZOË\tοδοσ", None, None, "", " "]
    assert search(con, texts, 1) == [(1, 1)] * 3 + [(None, None)] * 4
    with pytest.raises(duckdb.Error, match="threshold must be a number above 0 and at most 1"):
        search(con, texts, 0)
