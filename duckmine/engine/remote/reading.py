"""How a worker reads its piece of a file, with a DuckDB of its own that may read nothing else."""

from __future__ import annotations

import glob
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from duckmine.engine.remote.proofs import IS_LAST
from duckmine.engine.remote.versions import Version
from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.plan.source import GROUP, PIECE, ROW
from duckmine.plan.sql import aliased, literal, sort_key, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

SHARED_SETTINGS = ("TimeZone", "Calendar", "binary_as_string")
"""Those that change what a file's values are, or their text."""

_BATCH_ROWS = 2**14


@dataclass
class Piece:
    """The rows `start` to `stop` of a file, which has `offset` rows of the source before it."""

    path: str
    digest: str
    offset: int
    start: int
    stop: int
    partitions: dict[str, str]
    source_rows: int
    version: Version | None = None


def sorted_group(call: Call, alias: str) -> str:
    return sort_key(*(f"{alias}.{column.sql}" for column in call.by))


def read_piece(piece: Piece, call: Call, keys: pa.Array | None) -> pa.Table:
    import duckdb

    with duckdb.connect(config={"threads": 1, "temp_directory": ""}) as con:
        con.execute("SET enable_progress_bar = false")
        for name in SHARED_SETTINGS:
            con.execute(f"SET {name} = {literal(call.settings[name])}")
        _confine(con, piece)
        if keys is not None:
            con.register("__duckmine_keys", pa.table({"key": keys, GROUP: np.arange(len(keys), dtype=np.int32)}))
        try:
            _create_view(con, PIECE, _rows_of(piece, call, keys is not None))
            _create_view(con, "__duckmine_answer", str(call.worker_query))
            return con.sql("FROM __duckmine_answer").to_arrow_table(_BATCH_ROWS)
        except duckdb.Error as error:
            raise _as_user_error(call, error) from None


def _create_view(con: Any, name: str, query: str) -> None:
    """DuckDB would let a statement write to the one file that it may read. A view cannot write."""
    statement, *others = con.extract_statements(f"CREATE VIEW {name} AS {query}")
    if others:
        raise UserError("a worker runs only the one query that duckmine planned")
    con.execute(statement)


def _confine(con: Any, piece: Piece) -> None:
    """Check the digest, and leave the connection able to read that file alone."""
    import duckdb

    found = []
    with suppress(duckdb.Error):
        found = con.sql(
            f"SELECT digest FROM ({template('parquet_footers', files=literal(glob.escape(piece.path)))})"
        ).fetchall()
    if found != [(piece.digest,)] or not (piece.version and piece.version.is_at(piece.path)):
        raise UserError(
            f"a worker cannot read {piece.path!r}, or finds another file there; "
            "give every worker the same files under the same paths"
        )
    con.execute(
        f"SET allowed_paths = {literal([piece.path, glob.escape(piece.path)])}; SET enable_external_access = false"
    )
    con.execute("SET lock_configuration = true")


def _rows_of(piece: Piece, call: Call, grouped: bool) -> str:
    """The casts give each column the type that it has in the source as a whole, hive partitions included."""
    import duckdb

    for column in call.source.columns:
        duckdb.sqltype(column.type)  # which refuses any other SQL in a type's place
    folders = {call.source.find(name): value for name, value in piece.partitions.items()}
    columns = {column.name: f"{_value(column, folders.get(column))}::{column.type}" for column in call.source.columns}
    place = f"file_row_number + {int(piece.offset) + 1}"
    rows = template(
        "parquet_piece",
        columns=aliased(columns | {ROW: place, IS_LAST: f"{place} = {int(piece.source_rows)}"}),
        path=literal(glob.escape(piece.path)),
        start=int(piece.start),
        stop=int(piece.stop),
    )
    if not grouped:
        return rows
    group = sorted_group(call, "source")
    return f"SELECT source.*, {GROUP} FROM ({rows}) source JOIN __duckmine_keys k ON k.key = {group}"


def _value(column: Column, folder: str | None) -> str:
    """SQL for the column's value in a file, or in the name of its `folder`."""
    if folder is None:
        return column.sql
    is_null = folder == "__HIVE_DEFAULT_PARTITION__" or (column.type != "VARCHAR" and folder.upper() in ("", "NULL"))
    return literal(None if is_null else unquote(folder))


def _as_user_error(call: Call, error: Exception) -> UserError:
    """The function's own sentence if its SQL raised one, else DuckDB's."""
    line = str(error).splitlines()[0]
    return UserError(line.removeprefix(f"Invalid Input Error: {call.function}: ").removesuffix("."))
