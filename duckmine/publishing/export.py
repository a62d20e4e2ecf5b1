"""Writes tables and views for tools that have no Python: as a DuckDB file, or as a folder of Parquet files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

import duckmine
from duckmine.core.schema import Column
from duckmine.core.sql import aliased, literal, quote
from duckmine.publishing.interrupting import interruptible
from duckmine.publishing.live_views import LiveView, NotLive
from duckmine.publishing.relations import Database, Relation, columns_of, dotted, readable
from duckmine.publishing.replacing import replacing
from duckmine.runtime.errors import UserError

_FILE_SUFFIXES = {".duckdb", ".ddb", ".db"}
_STORAGE_VERSION = "v1.0.0"
_MARK = "__duckmine_export"  # a macro, which BI tools do not list; it gives the names that were exported
_MANIFEST = ".duckmine-export.json"
# DuckDB would write these to Parquet as DOUBLE, and lose digits.
_PARQUET_TYPES = {"HUGEINT": "DECIMAL(38, 0)", "UHUGEINT": "VARCHAR"}


@contextmanager
def _blaming(relation: Relation) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise UserError(f"{relation.label} cannot be exported ({reason}); mend it, or name what to export") from None


@dataclass
class Plan:
    """How a relation is exported: `query` gives its rows in the source or, for a view, is its new definition."""

    relation: Relation
    query: str
    outcome: str
    is_view: bool = False
    reads: list[Relation] = field(default_factory=list)


class Planner:
    """Tries each view on empty tables in a bare DuckDB, so that one which would not work there is stored instead."""

    def __init__(self, database: Database, catalog: str) -> None:
        """`catalog` is the name under which readers will open the export."""
        self._database, self._catalog, self._bare = database, catalog, duckdb.connect()
        self._plans: dict[Relation, Plan] = {}

    def with_dependencies(self, relation: Relation) -> Iterator[Plan]:
        """The plans that the relation needs, and then its own."""
        plan = self._plan(relation)
        for each in plan.reads:
            yield from self.with_dependencies(each)
        yield plan

    def _plan(self, relation: Relation) -> Plan:
        if relation not in self._plans:
            self._bare.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(relation.schema)}")
            with _blaming(relation):
                self._plans[relation] = self._view_or_table(relation)
        return self._plans[relation]

    def _view_or_table(self, relation: Relation) -> Plan:
        columns = columns_of(self._database.con, f"FROM {relation.in_source}")
        try:
            return self._view(relation, columns) if relation.definition else self._table(relation, columns, "table")
        except NotLive as reason:
            return self._table(relation, columns, f"table, from a view ({reason})")

    def _table(self, relation: Relation, columns: list[Column], outcome: str) -> Plan:
        query = f"SELECT {readable(columns)} FROM {relation.in_source}"
        empty = ", ".join(f"NULL::{c.type} AS {c.sql}" for c in columns_of(self._database.con, query))
        self._bare.execute(f"CREATE TABLE {relation.sql} AS SELECT {empty}")
        return Plan(relation, query, outcome)

    def _view(self, relation: Relation, columns: list[Column]) -> Plan:
        view = LiveView(self._database, relation)
        for each in view.reads:
            if each.schema.lower() == self._catalog.lower() != "main":
                raise NotLive(f"DuckDB cannot tell the schema {each.schema} from a file of that name")
            self._plan(each)
        try:
            found = columns_of(self._bare, view.query)
        except duckdb.Error as error:
            raise NotLive(f"it would fail without the source: {str(error).splitlines()[0]}") from None
        # A star now also brings the text columns that its tables gained.
        self._database.con.execute(f"USE {dotted(relation.home)}")
        original = columns_of(self._database.con, view.original)
        self._database.con.execute(f"USE {quote(self._database.name)}.main")
        if [column for column in found if column in original or not column.name.endswith("_text")] != original:
            raise NotLive("its columns would change")
        query = view.query
        if found != columns or readable(columns) != ", ".join(column.sql for column in columns):
            renamed = ", ".join(f"{old.sql} AS {new.sql}" for old, new in zip(original, columns, strict=True))
            query = f"SELECT {readable(columns)} FROM (SELECT {renamed} FROM ({query}))"
        self._bare.execute(f"CREATE VIEW {relation.sql} AS {query}")
        return Plan(relation, query, "live view, scoring in plain SQL" if view.predicts else "view", True, view.reads)


@contextmanager
def _writing(con: duckdb.DuckDBPyConnection, path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    con.execute(f"ATTACH {literal(str(path))} AS {_MARK} (READ_WRITE, STORAGE_VERSION '{_STORAGE_VERSION}')")
    yield con
    con.execute(f"CHECKPOINT {_MARK}; DETACH {_MARK}")


def _write_file(database: Database, relations: list[Relation], path: Path, catalog: str) -> dict[str, str]:
    planner = Planner(database, catalog)
    plans = {plan.relation: plan for relation in relations for plan in planner.with_dependencies(relation)}
    with _writing(database.con, path) as con:
        for plan in plans.values():
            con.execute(f"CREATE SCHEMA IF NOT EXISTS {_MARK}.{quote(plan.relation.schema)}")
            if not plan.is_view:
                with _blaming(plan.relation):
                    con.execute(f"CREATE TABLE {_MARK}.{plan.relation.sql} AS {plan.query}")
    # Views are bound away from the source, whose name may be that of a schema.
    with duckdb.connect() as bare, _writing(bare, path) as con:
        con.execute(f"USE {_MARK}; CREATE MACRO {_MARK}() AS {literal(json.dumps([each.label for each in plans]))}")
        for plan in plans.values():
            if plan.is_view:
                con.execute(f"CREATE VIEW {_MARK}.{plan.relation.sql} AS {plan.query}")
        con.execute("USE memory")
    return {plan.relation.label: plan.outcome for plan in plans.values()}


def _write_folder(database: Database, relations: list[Relation], path: Path) -> dict[str, str]:
    path.mkdir()
    files = {}
    for relation in relations:
        parts = [relation.name] if relation.schema == "main" else [relation.schema, relation.name]
        # Only what a file name cannot hold, or would be misread for, is escaped.
        escaped = ("".join(c if c.isalnum() or c in " _-" else f"%{ord(c):02X}" for c in part) for part in parts)
        file = files[relation.label] = ".".join(escaped) + ".parquet"
        with _blaming(relation):
            columns = columns_of(database.con, f"FROM {relation.in_source}")
            exact = {
                c.name: c.sql + (f"::{_PARQUET_TYPES[c.type]}" if c.type in _PARQUET_TYPES else "") for c in columns
            }
            query = f"SELECT {readable(columns)} FROM (SELECT {aliased(exact)} FROM {relation.in_source})"
            database.con.execute(f"COPY ({query}) TO {literal(str(path / file))} (FORMAT parquet)")
    (path / _MANIFEST).write_text(json.dumps({"format_version": 1, "files": sorted(files.values())}))
    return files


def _added_to_folder(target: Path) -> set[str]:
    manifest = target / _MANIFEST
    try:
        ours = {_MANIFEST, *json.loads(manifest.read_text())["files"]} if manifest.exists() else set()
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{manifest} is damaged; delete the folder, or choose another target") from None
    return {child.name for child in target.iterdir()} - ours


def _added_to_file(target: Path) -> set[str]:
    busy = f"{target} is open for writing, or was not closed; close it, and let dashboards open it read-only"
    if Path(f"{target}.wal").exists():
        raise UserError(busy)
    if not target.exists():
        return set()
    try:
        with duckdb.connect() as con:
            con.execute(f"ATTACH {literal(str(target))} AS {_MARK} (TYPE duckdb, READ_ONLY); USE {_MARK}")
            ((ours,),) = con.sql(f"SELECT {_MARK}()").fetchall()
            return {relation.label for relation in Database(con)} - set(json.loads(ours))
    except duckdb.Error as error:
        foreign = f"{target} is not an earlier export; choose another target"
        raise UserError(busy if "set lock" in str(error) else foreign) from None


def _check_replaceable(target: Path) -> None:
    """Only an earlier export that has gained no file, table or view may be replaced."""
    for name in sorted(_added_to_folder(target) if target.is_dir() else _added_to_file(target)):
        raise UserError(f"{target} holds {name}, which no export made; remove that, or choose another target")


def export(source: Path, target: Path, names: list[str]) -> dict[str, str]:
    """Export the named relations, or all, and say what became of each."""
    target = target.resolve()
    if target.exists() and target.samefile(source):
        raise UserError(f"{target} is the source; choose another target")
    if not target.parent.is_dir():
        raise UserError(f"there is no folder {target.parent}; make it, or choose another target")
    _check_replaceable(target)
    as_file = not target.is_dir() and (target.exists() or target.suffix.lower() in _FILE_SUFFIXES)
    with replacing(target) as staging, duckmine.connect(source, read_only=True) as con, interruptible(con):
        database = Database(con)
        relations = [database.find([name]) or database.find(name.split(".")) for name in names]
        if None in relations:
            raise UserError(f"{source} has no table or view {names[relations.index(None)]!r}")
        chosen = list(dict.fromkeys(filter(None, relations))) or list(database)
        if as_file:
            return _write_file(database, chosen, staging, catalog=target.name.partition(".")[0])
        return _write_folder(database, chosen, staging)
