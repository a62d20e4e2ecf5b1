import hashlib

import duckdb
import pytest

import duckmine

CALL = "WITH t AS (SELECT unnest([1, 2, 3]) AS x, 2 * x AS y) SELECT n FROM correlations('t', ['x', 'y'])"


def works(con):
    return con.sql(CALL).fetchall() == [(3,)]


def test_registering_twice_and_on_cursors_and_second_connections(tmp_path):
    first = duckmine.connect(tmp_path / "shop.duckdb")
    assert isinstance(first, duckdb.DuckDBPyConnection)
    assert duckmine.register(first) is first
    assert works(first)
    assert works(duckmine.register(first.cursor()))
    second = duckmine.connect(tmp_path / "shop.duckdb")
    first.close()
    assert works(second)


@pytest.mark.parametrize("name", ["shop", "duckmine"])
@pytest.mark.parametrize("read_only", [False, True])
def test_nothing_is_written_to_the_database(tmp_path, name, read_only):
    path = tmp_path / f"{name}.duckdb"
    duckdb.connect(path).execute("CREATE TABLE kept AS SELECT 1").close()
    before = hashlib.sha256(path.read_bytes()).digest()
    with duckmine.connect(path, read_only=read_only) as con:
        assert works(con)
    assert hashlib.sha256(path.read_bytes()).digest() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_registering_leaves_an_open_transaction_whole(ending):
    con = duckdb.connect()
    con.execute("BEGIN; CREATE TABLE pending AS SELECT 1")
    assert works(duckmine.register(duckmine.register(con)))
    assert con.sql("FROM pending").fetchall() == [(1,)]
    con.execute(ending)
    assert works(duckmine.register(con))


def test_a_stored_view_works_in_a_later_connection(tmp_path):
    duckmine.connect(tmp_path / "shop.duckdb").execute(f"CREATE VIEW stored AS {CALL}").close()
    assert duckmine.connect(tmp_path / "shop.duckdb", read_only=True).sql("FROM stored").fetchall() == [(3,)]
