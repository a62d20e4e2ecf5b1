"""duckmine on an ordinary Python connection."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from duckmine.engine.udf import BATCH_ROWS, UDFS, define_planning
from duckmine.hosts.connection_database import ConnectionDatabase
from duckmine.hosts.signals import chain_interrupt_handler
from duckmine.runtime.forking import process_lock

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_registering = process_lock()
_databases: dict[str, ConnectionDatabase] = {}
_functions: list[MethodType] = []  # DuckDB goes on calling a UDF after the connection that held it has closed
_NUMBER = define_planning("database", lambda database, _: str(id(database)), 1)


def connect(*arguments: Any, cluster: Any = None, **options: Any) -> DuckDBPyConnection:
    """`duckdb.connect`, with duckmine's functions. See `register` for `cluster`."""
    import duckdb

    return register(duckdb.connect(*arguments, **options), cluster)


def register(con: DuckDBPyConnection, cluster: Any = None) -> DuckDBPyConnection:
    """Add duckmine's functions to a connection or cursor, and return it. Nothing is written to the database.

    Inside a transaction, a rollback takes the functions away again. With `cluster`, a `distributed.Client` or the
    address of a Dask scheduler, functions of Parquet files run on its workers.
    """
    definitions = temporary_macros(cluster, con)
    chain_interrupt_handler()
    # UDFs belong to the database, macros to the connection.
    with _registering:
        if database := _databases.get(_number_of_database(con)):
            database.connections.add(con)
    con.execute(definitions)
    return con


def _number_of_database(con: DuckDBPyConnection) -> str:
    """Makes the UDFs if the database lacks them. If it has the extension's, the number is none of `_databases`."""
    import duckdb

    if con.execute(f"SELECT 1 FROM duckdb_functions() WHERE function_name = '{_NUMBER}' LIMIT 1").fetchall():
        return con.execute(f"SELECT system.main.{_NUMBER}('')").fetchall()[0][0]
    database = ConnectionDatabase()
    _databases[str(id(database))] = database
    try:
        _create_udfs(con, database)
    except duckdb.NotImplementedException:
        # This connection made them before, in a transaction that was rolled back.
        with con.cursor() as cursor:
            _create_udfs(cursor, database)
    return str(id(database))


def temporary_macros(cluster: Any = None, con: object = None) -> str:
    """SQL that gives one connection every function under its plain name."""
    import duckmine.functions  # noqa: F401
    from duckmine.declare.catalog import macros

    return ";\n".join(f"CREATE OR REPLACE TEMP MACRO {name}{macro}" for name, macro in macros(cluster, con).items())


def _create_udfs(con: Any, database: ConnectionDatabase) -> None:
    for udf in UDFS.values():
        function = MethodType(_interruptible(udf.function), database)
        _functions.append(function)
        if udf.text_arguments is None:
            con.create_function(
                udf.name, function, None, udf.returns, type="arrow", null_handling="special", side_effects=True
            )
        else:
            con.create_function(udf.name, function, ["VARCHAR"] * udf.text_arguments, udf.returns)


@functools.cache
def _interruptible(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(database: ConnectionDatabase, *arguments: Any) -> Any:
        if isinstance(arguments[0], str) or len(arguments[0]) < BATCH_ROWS:  # too slow to do for every batch
            chain_interrupt_handler()
        return function(database, *arguments)

    # With functools.wraps, DuckDB would evaluate the annotations, and so import pyarrow.
    call.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return call
