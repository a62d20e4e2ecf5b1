import pickle

import duckdb
import pytest
from model_cases import load_mixed, numbers
from numpy.testing import assert_allclose

from duckmine.engine.disk_parts import DiskParts


@pytest.fixture
def passes(con, monkeypatch):
    """Loads more rows than `tight` leaves room for. Sends each pass through pickle, as a cluster does, and counts."""
    load_mixed(con, "plain", 150_000)
    con.sql("""CREATE TABLE rows AS SELECT * REPLACE (if(id % 50 = 0, NULL, amount) AS amount,
        if(id % 50 = 0, NULL, kind) AS kind, if(id % 50 = 0, 'only unlabelled', color) AS color),
        MAP {'k' || id // 20_000: z} bag, [z, x] pair, 'w' || id // 9000 || ' ' || z body FROM plain""")
    con.sql("UPDATE rows SET x = NULL WHERE id < 30_000")  # so that some parts have no complete row
    made, original = [], DiskParts.map

    def pickled_map(parts, *arguments):
        if arguments[0].__module__ == DiskParts.__module__:  # its own writing to disk
            return original(parts, *arguments)
        made.append(arguments[0])
        return pickle.loads(pickle.dumps(original(parts, *pickle.loads(pickle.dumps(arguments)))))

    monkeypatch.setattr(DiskParts, "map", pickled_map)
    return made


def tight(con, monkeypatch):
    for module in ("rows", "piles"):
        monkeypatch.setattr(f"duckmine.engine.{module}.WORKING_COPIES", 100)
    con.sql("SET memory_limit = '100MB'")


@pytest.mark.parametrize(
    "arguments",
    [
        "['x', 'z', 'color', 'bag'], 'amount', 'linear_regression', {stepwise: true}",
        "['pair', 'color'], 'amount', 'linear_regression', {l2: 9}, {impute: 'mean', standardize: true}, by := 'flag'",
        "['x', 'flag', 'color', 'bag'], 'kind', 'naive_bayes', {balance: true}, {standardize: true}",
        "['body', 'bag'], 'kind', 'naive_bayes', NULL, {text: 'body', weight: 'tfidf', min_docs: 8000, impute: 'mean'}",
        "['x', 'z'], NULL, 'kmeans', {k: 3, standardize: true, max_iter: 5}",
        "['x', 'bag'], NULL, 'kmeans', {init: 'kind', metric: 'cosine', max_iter: 5}",
    ],
)
def test_the_model_is_the_one_from_memory(con, passes, monkeypatch, arguments):
    con.sql(f"CREATE TABLE whole AS FROM train('rows', {arguments})")
    assert not passes
    tight(con, monkeypatch)
    con.sql(f"CREATE TABLE parted AS FROM train('rows', {arguments})")
    assert passes
    exact = "SELECT * EXCLUDE (numbers, checksum) FROM {}"
    assert con.sql(exact.format("parted")).fetchall() == con.sql(exact.format("whole")).fetchall()
    found, expected = (numbers(con, f"SELECT unnest(numbers) FROM {name}") for name in ("parted", "whole"))
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def test_what_needs_all_rows_is_refused(con, passes, monkeypatch):
    tight(con, monkeypatch)
    for arguments, cause in (
        ("'adaboost'", "method 'adaboost'"),
        ("'naive_bayes', {self_train: 0.9}", "self_train"),
        ("'naive_bayes', NULL, {impute: 'median'}", "imputing by 'median'"),
    ):
        with pytest.raises(duckdb.Error, match=f"train: {cause} needs all rows at once.*memory_limit"):
            con.sql(f"FROM train('rows', ['x', 'z'], 'kind', {arguments})").fetchall()
