"""A source of Parquet files, which the workers of a cluster read for themselves.

The caller's connection lists the files with a digest of each footer, and sends that list in place of the rows. A
worker reads a file only if it finds the same digest, so it reads the file that the caller sees. Any SQL can call a step
directly, so the caller's database must allow each file, and the workers' query must bear the planner's seal.
"""

from __future__ import annotations

import hmac
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import unquote

from duckmine.encode.arrow import one_array
from duckmine.engine.remote.dask_parts import DaskParts, Session, dask_of
from duckmine.engine.remote.reading import Piece, read_piece, sorted_group
from duckmine.engine.remote.tasks import Held
from duckmine.engine.remote.versions import stamps_of, versions_of
from duckmine.engine.rows import Rows
from duckmine.plan.call import Call
from duckmine.plan.side_tables import SideTable, SideTables
from duckmine.plan.source import GROUP, GROUPS, PIECE
from duckmine.plan.sql import aliased, literal, template
from duckmine.runtime.database import Database
from duckmine.runtime.lazy import pa

_PIECE_ROWS = 2**20
_PIECE_BYTES = 2**27
_SEALING_KEY = secrets.token_bytes()


def may_be_files(call: Call) -> bool:
    """Whether there is a cluster, and the source has the name of Parquet files. A table can have such a name too."""
    name = call.values.get("source")
    return isinstance(name, str) and name.lower().endswith(".parquet") and bool(dask_of(call))


def workers_can_read(database: Database, call: Call, note: str) -> bool:
    """`note` is that of plan_on_files.sql. Workers tell groups apart by their bytes, so a collation rules them out."""
    are_files = note == "UBIGINT" + call.table.row_type
    can_number_rows = not any(map(call.table.find, ["file_index", "file_row_number"]))
    allowed = database.has_external_access and not call.settings["collation"]
    return are_files and can_number_rows and allowed


def _seal_of(call: Call) -> str:
    return hmac.new(_SEALING_KEY, replace(call, seal="").to_json().encode(), "sha256").hexdigest()


def workers_may_run(database: Database, call: Call, listings: list[pa.RecordBatch]) -> bool:
    """Whether duckmine planned the call's `worker_query`, and the caller could read the listed files itself."""
    if not (hmac.compare_digest(str(call.seal).encode(), _seal_of(call).encode()) and database.has_external_access):
        return False
    paths = [path for listing in listings for path in listing["path"].to_pylist()]
    return not paths or database.may_read(paths)


def from_piece(columns: dict[str, str]) -> str:
    return f"SELECT {aliased(columns)} FROM {PIECE}"


def on_workers(call: Call, query: str, grouped: bool) -> tuple[Call, str, dict[str, str], SideTables]:
    """The arguments of `WholeStep.sql` with which its body gets the result of `query` on each `PIECE` as its rows."""
    keys = SideTable(f"{GROUPS} keys", {"key": sorted_group(call, "keys")}, GROUP)
    files = literal(call.source.name)
    listing = template("parquet_listing", files=files, footers=template("parquet_footers", files=files))
    sent = {name: name for name in ("number", "path", "digest", "row_count", "size")}
    call = replace(call, worker_query=query)
    return replace(call, seal=_seal_of(call)), f"({listing})", sent, {GROUPS: keys} if grouped else {}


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


@contextmanager
def wherever_they_lie(call: Call, rows: Rows) -> Iterator[Rows]:
    """The rows themselves, or the workers' if these only list files. Nothing stays on the workers afterwards."""
    if call.worker_query is None or not rows.count:
        yield rows
        return
    pieces = list(_pieces(rows.table()))
    keys = one_array(rows.tables[GROUPS]["key"]) if GROUPS in rows.tables else None
    with closing(Session(call)) as session:
        paths = list(dict.fromkeys(piece.path for piece in pieces))
        versions = versions_of(paths, session.on_each_worker(stamps_of, paths))
        listed = DaskParts(session, [Held(replace(piece, version=versions[piece.path])) for piece in pieces])
        tables = listed.derive(read_piece, call, keys)
        yield Rows(tables, sum(piece.stop - piece.start for piece in pieces), rows.tables)
