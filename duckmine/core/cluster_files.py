"""A source of Parquet files, which the workers of a cluster read for themselves.

The caller's connection lists the files with a digest of each footer, and sends that list in place of the rows. A
worker reads a file only if it finds the same digest. So it reads the file that the caller sees, and none that the
caller may not read, even for SQL that calls a step directly.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from duckmine.core.arrow import Columns
from duckmine.core.call import Call
from duckmine.core.cluster import PartsOnCluster, Session, cluster_of
from duckmine.core.groups import GROUP
from duckmine.core.rows import ROW, Rows
from duckmine.core.schema import Column
from duckmine.core.sql import aliased, literal, sort_key, struct, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

PIECE = "__duckmine_piece"
"""What a worker's query reads: some of the source's rows, with `ROW`, and with `GROUP` if it was planned so."""

PROOF, _IS_LAST = "__duckmine_proof", "__duckmine_is_last"

SHARED_SETTINGS = ("TimeZone", "Calendar", "binary_as_string")
"""Those that change what a file's values are, or their text."""

_PIECE_ROWS = 2**20
_PIECE_BYTES = 2**27
_BATCH_ROWS = 2**14


def may_be_files(call: Call) -> bool:
    """Whether there is a cluster, and the source has the name of Parquet files. A table can have such a name too."""
    name = call.values.get("source")
    return isinstance(name, str) and name.lower().endswith(".parquet") and bool(cluster_of(call))


def workers_can_read(call: Call, note: str) -> bool:
    """`note` is that of plan_on_files.sql. Workers tell groups apart by their bytes, so a collation rules them out."""
    are_files = note == "UBIGINT" + call.source.row_type
    can_number_rows = not any(map(call.source.find, ["file_index", "file_row_number"]))
    allowed = call.settings["enable_external_access"] and not call.settings["collation"]
    return are_files and can_number_rows and allowed


def _group_key(call: Call, alias: str) -> str:
    return sort_key(*(f"{alias}.{column.sql}" for column in call.by))


def proof(call: Call, sent: Iterable[str], on_worker: bool) -> str:
    """SQL for a hash of a row's place and of all that its answer rests on, on which caller and worker must agree."""
    place = [ROW, _IS_LAST] if on_worker else ["row_number() OVER ()", "lead(false, 1, true) OVER ()"]
    values = [*place, *(column.sql for column in call.by), *(sql for sql in sent if sql not in (GROUP, ROW))]
    return f"(hash({', '.join(values)}) >> 1)::BIGINT"


def with_proofs(answers: Iterable[Columns], rows: RemoteRows) -> Iterator[Columns]:
    """Answers for all rows in order, with the workers' `PROOF` of each in place of `ROW`."""
    proofs, waiting = iter(rows.parts.derive(_proofs)), np.zeros(0, np.int64)
    for piece in answers:
        count = len(piece[ROW])
        while len(waiting) < count:
            waiting = np.concatenate([waiting, next(proofs)])
        yield {**piece, ROW: waiting[:count]}
        waiting = waiting[count:]


def _proofs(table: pa.Table) -> np.ndarray:
    return table[PROOF].to_numpy()[np.argsort(table[ROW].to_numpy(), kind="stable")]


def from_piece(columns: dict[str, str]) -> str:
    return f"SELECT {aliased(columns)} FROM {PIECE}"


def on_workers(call: Call, query: str, grouped: bool, context: str) -> tuple[Call, str, dict[str, str], str]:
    """The arguments of `WholeStep.sql` with which its body gets `RemoteRows`: the result of `query` on each `PIECE`.

    If `grouped`, the CTE `__duckmine_groups` must be in scope.
    """
    keys = f"SELECT list({_group_key(call, 'keys')} ORDER BY {GROUP} ASC) FROM __duckmine_groups keys"
    files = literal(call.source.name)
    listing = template("parquet_listing", files=files, footers=template("parquet_footers", files=files))
    sent = {name: name for name in ("number", "path", "digest", "row_count", "size")}
    both = struct({"keys": f"({keys})" if grouped else "NULL::BLOB[]", "own": f"({context})"})
    return replace(call, worker_query=query), f"({listing})", sent, f"SELECT {both}"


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


def _hive_partitions(paths: list[str]) -> list[dict[str, str]]:
    """What the caller's DuckDB takes from each path as written: its `name=value` folders, if all paths have them."""
    found = []
    for path in paths:
        folders = [folder.split("=") for folder in re.split(r"[/\\]", path)[:-1] if folder.count("=") == 1]
        found.append({unquote(name): value for name, value in reversed(folders) if name})
    return found if all(each.keys() == found[0].keys() for each in found) else [{}] * len(paths)


def _pieces(listing: pa.Table) -> Iterator[Piece]:
    offset, files = 0, listing.sort_by("number").to_pylist()
    source_rows = sum(file["row_count"] for file in files)
    for file, partitions in zip(files, _hive_partitions([file["path"] for file in files]), strict=True):
        path, count = file["path"] if "://" in file["path"] else os.path.abspath(file["path"]), file["row_count"]
        rows = min(_PIECE_ROWS, 1 + _PIECE_BYTES * count // max(file["size"], 1))
        for start in range(0, count, rows):
            yield Piece(path, file["digest"], offset, start, min(start + rows, count), partitions, source_rows)
        offset += count


class RemoteRows(Rows):
    """`parts` are tables on the workers, in the source's order. `count` is that of the source's rows."""

    def __init__(self, call: Call, listing: Rows, session: Session) -> None:
        super().__init__([])
        pieces = list(_pieces(listing.table()))
        keys, self.context = listing.context.flatten()
        self.count, self.session = sum(piece.stop - piece.start for piece in pieces), session
        self.parts = PartsOnCluster.of(session, pieces).derive(
            _read, call, keys.flatten() if keys[0].is_valid else None
        )

    @property
    def fits(self) -> bool:
        return False


@contextmanager
def wherever_they_lie(call: Call, rows: Rows) -> Iterator[Rows]:
    """The rows themselves, or `RemoteRows` if they only list files. Nothing stays on the cluster afterwards."""
    if call.worker_query is None or not rows.count:
        yield rows
        return
    with closing(Session(call)) as session:
        yield RemoteRows(call, rows, session)


def _read(piece: Piece, call: Call, keys: pa.Array | None) -> pa.Table:
    import duckdb

    with duckdb.connect(config={"threads": 1, "temp_directory": ""}) as con:
        con.execute("SET enable_progress_bar = false")
        for name in SHARED_SETTINGS:
            con.execute(f"SET {name} = {literal(call.settings[name])}")
        _confine(con, piece)
        if keys is not None:
            con.register("__duckmine_keys", pa.table({"key": keys, GROUP: np.arange(len(keys), dtype=np.int32)}))
        try:
            con.execute(f"CREATE VIEW {PIECE} AS {_rows_of(piece, call, keys is not None)}")
            return con.sql(str(call.worker_query)).to_arrow_table(_BATCH_ROWS)
        except duckdb.Error as error:
            raise _as_user_error(call, error) from None


def _confine(con: Any, piece: Piece) -> None:
    """Check the digest, and leave the connection able to read that file alone."""
    import duckdb

    found = []
    with suppress(duckdb.Error):
        found = con.sql(
            f"SELECT digest FROM ({template('parquet_footers', files=literal(glob.escape(piece.path)))})"
        ).fetchall()
    if found != [(piece.digest,)]:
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
    folders = {call.source.find(name): value for name, value in piece.partitions.items()}
    columns = {column.name: f"{_value(column, folders.get(column))}::{column.type}" for column in call.source.columns}
    place = f"file_row_number + {int(piece.offset) + 1}"
    rows = template(
        "parquet_piece",
        columns=aliased(columns | {ROW: place, _IS_LAST: f"{place} = {int(piece.source_rows)}"}),
        path=literal(glob.escape(piece.path)),
        start=int(piece.start),
        stop=int(piece.stop),
    )
    if not grouped:
        return rows
    return (
        f"SELECT source.*, {GROUP} FROM ({rows}) source JOIN __duckmine_keys k ON k.key = {_group_key(call, 'source')}"
    )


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
