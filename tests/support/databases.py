"""Other databases, for the tests of `model_sql`. Each runs `SELECT sql FROM table ORDER BY id` on a copy of a table.

One that is not at hand skips its tests: PostgreSQL needs DUCKMINE_TEST_POSTGRES, a connection string; MySQL needs
DUCKMINE_TEST_MYSQL, a socket, and pymysql; Spark needs pyspark; and ClickHouse needs chdb.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from functools import cache

import pytest

from duckmine.plan.sql import quote


def _setting(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


def _through_cursor(other, table, sql, types, mark, name_of=quote):
    with closing(other):
        cursor = other.cursor()
        kinds = [types.get(str(kind), str(kind)) for kind in table.types]
        columns = ", ".join(f"{name_of(name)} {kind}" for name, kind in zip(table.columns, kinds, strict=True))
        cursor.execute(f"CREATE TEMPORARY TABLE t ({columns})")
        rows = [[v if isinstance(v, int | float | list | None) else str(v) for v in row] for row in table.fetchall()]
        cursor.executemany(f"INSERT INTO t VALUES ({', '.join([mark] * len(kinds))})", rows)
        cursor.execute(f"SELECT {sql} FROM t ORDER BY id")
        return [row[0] for row in cursor.fetchall()]


def in_duckdb(table, sql):
    return [value for (value,) in table.order("id").select(sql).fetchall()]


def in_sqlite(table, sql):
    return _through_cursor(sqlite3.connect(":memory:"), table, sql, {"VARCHAR": "TEXT COLLATE NOCASE"}, "?")


def in_postgres(table, sql, collation="C"):
    import psycopg

    types = {"DOUBLE": "DOUBLE PRECISION", "FLOAT": "REAL", "DOUBLE[]": "DOUBLE PRECISION[]"}
    types["VARCHAR"] = f'TEXT COLLATE "{collation}"'
    return _through_cursor(psycopg.connect(_setting("DUCKMINE_TEST_POSTGRES")), table, sql, types, "%s")


def in_mysql(table, sql):
    """MySQL has no NaN. Its default collation ignores case and accents."""
    socket = _setting("DUCKMINE_TEST_MYSQL")
    other = pytest.importorskip("pymysql").connect(unix_socket=socket, user="root", database="test")
    other.cursor().execute("SET time_zone = '-05:00'")
    pairs = zip(map(quote, table.columns), table.types, strict=True)
    table = table.select(", ".join(f"nullif({c}, 'nan') AS {c}" if kind == "DOUBLE" else c for c, kind in pairs))
    types = {"VARCHAR": "TEXT", "TIMESTAMP": "DATETIME(6)", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP(6)"}
    return _through_cursor(other, table, sql, types, "%s", "`{}`".format)


@cache
def _spark():
    builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[1]")
    builder = builder.config("spark.sql.session.timeZone", "America/New_York")
    return builder.config("spark.ui.enabled", False).config("spark.driver.host", "127.0.0.1").getOrCreate()


def in_spark(table, sql):
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(f"{folder}/t.parquet")
        _spark().read.parquet(f"{folder}/t.parquet").createOrReplaceTempView("t")
        return [row[0] for row in _spark().sql(f"SELECT {sql} FROM t ORDER BY id").collect()]


def in_clickhouse(table, sql):
    chdb = pytest.importorskip("chdb")
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(f"{folder}/t.parquet")
        return chdb.query(f"SELECT {sql} AS v FROM file('{folder}/t.parquet') ORDER BY id", "ArrowTable")[
            "v"
        ].to_pylist()


DATABASES = {
    "duckdb": in_duckdb,
    "sqlite": in_sqlite,
    "postgres": in_postgres,
    "mysql": in_mysql,
    "spark": in_spark,
    "clickhouse": in_clickhouse,
}
