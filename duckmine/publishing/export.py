"""Writes tables and views for tools that have no Python: as a DuckDB file, or as a folder of Parquet files."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

import duckmine
from duckmine.core.schema import Column
from duckmine.core.sql import literal, quote
from duckmine.publishing.live_views import LiveView, NotLive
from duckmine.publishing.relations import Database, Relation, columns_of, readable
from duckmine.publishing.replacing import replacing
from duckmine.runtime.errors import UserError

_FILE_SUFFIXES = {".duckdb", ".ddb", ".db"}
_STORAGE_VERSION = "v1.0.0"
_MARK = "__duckmine_export"  # a macro, which BI tools do not list
_MANIFEST = ".duckmine-export.json"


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

    def __init__(self, database: Database) -> None:
        self._database, self._bare = database, duckdb.connect()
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
            columns = columns_of(self._database.con, f"FROM {relation.sql}")
            try:
                plan = self._view(relation, columns) if relation.definition else self._table(relation, columns, "table")
            except NotLive as reason:
                plan = self._table(relation, columns, f"table, from a view ({reason})")
            self._plans[relation] = plan
        return self._plans[relation]

    def _table(self, relation: Relation, columns: list[Column], outcome: str) -> Plan:
        query = f"SELECT {readable(columns)} FROM {relation.sql}"
        empty = ", ".join(f"NULL::{c.type} AS {c.sql}" for c in columns_of(self._database.con, query))
        self._bare.execute(f"CREATE TABLE {relation.sql} AS SELECT {empty}")
        return Plan(relation, query, outcome)

    def _view(self, relation: Relation, columns: list[Column]) -> Plan:
        view = LiveView(self._database, relation)
        for each in view.reads:
            self._plan(each)
        try:
            found = columns_of(self._bare, view.query)
        except duckdb.Error as error:
            raise NotLive(f"it would fail without the source: {str(error).splitlines()[0]}") from None
        # A star now also brings the text columns that its tables gained.
        self._database.con.execute(f"SET search_path = {literal(quote(relation.schema))}")
        original = columns_of(self._database.con, view.original)
        self._database.con.execute("RESET search_path")
        if [column for column in found if column in original or not column.name.endswith("_text")] != original:
            raise NotLive("its columns would change")
        query = view.query
        if found != columns or readable(columns) != ", ".join(column.sql for column in columns):
            renamed = ", ".join(f"{old.sql} AS {new.sql}" for old, new in zip(original, columns, strict=True))
            query = f"SELECT {readable(columns)} FROM (SELECT {renamed} FROM ({query}))"
        self._bare.execute(f"CREATE VIEW {relation.sql} AS {query}")
        return Plan(relation, query, "live view, scoring in plain SQL" if view.predicts else "view", True, view.reads)


def _write_file(database: Database, relations: list[Relation], path: Path) -> dict[str, str]:
    planner = Planner(database)
    plans = {plan.relation: plan for relation in relations for plan in planner.with_dependencies(relation)}
    con = database.con
    con.execute(f"ATTACH {literal(str(path))} AS {_MARK} (READ_WRITE, STORAGE_VERSION '{_STORAGE_VERSION}')")
    for plan in plans.values():
        con.execute(f"CREATE SCHEMA IF NOT EXISTS {_MARK}.{quote(plan.relation.schema)}")
        if not plan.is_view:
            con.execute(f"CREATE TABLE {_MARK}.{plan.relation.sql} AS {plan.query}")
    con.execute(f"USE {_MARK}; CREATE MACRO {_MARK}() AS 1")
    for plan in plans.values():
        if plan.is_view:
            con.execute(f"CREATE VIEW {_MARK}.{plan.relation.sql} AS {plan.query}")
    con.execute(f"CHECKPOINT; USE {quote(database.name)}.main; DETACH {_MARK}")
    return {plan.relation.label: plan.outcome for plan in plans.values()}


def _write_folder(database: Database, relations: list[Relation], path: Path) -> dict[str, str]:
    path.mkdir()
    files = {}
    for relation in relations:
        parts = [relation.name] if relation.schema == "main" else [relation.schema, relation.name]
        # Only what a file name cannot hold, or would be misread for, is escaped.
        escaped = ("".join(c if c.isalnum() or c in " _-" else f"%{ord(c):02X}" for c in part) for part in parts)
        file = files[relation.label] = ".".join(escaped) + ".parquet"
        query = f"SELECT {readable(columns_of(database.con, f'FROM {relation.sql}'))} FROM {relation.sql}"
        database.con.execute(f"COPY ({query}) TO {literal(str(path / file))} (FORMAT parquet)")
    (path / _MANIFEST).write_text(json.dumps({"format_version": 1, "files": sorted(files.values())}))
    return files


def _check_replaceable(target: Path) -> None:
    """Only an earlier export, with nothing added to its folder, may be replaced."""
    if target.is_dir():
        manifest = target / _MANIFEST
        ours = {_MANIFEST, *json.loads(manifest.read_text())["files"]} if manifest.exists() else set()
        for name in sorted({child.name for child in target.iterdir()} - ours):
            raise UserError(f"{target} holds {name}, which no export made; choose another target")
    elif Path(f"{target}.wal").exists():
        raise UserError(f"{target} has changes pending in {target.name}.wal; close the program that is writing to it")
    elif target.exists():
        try:
            with duckdb.connect() as con:
                con.execute(f"ATTACH {literal(str(target))} AS old (TYPE duckdb, READ_ONLY); SELECT old.main.{_MARK}()")
        except duckdb.Error as error:
            reason = "is locked by a writer" if "lock" in str(error) else "is not an earlier export"
            raise UserError(f"{target} {reason}; choose another target") from None


def export(source: Path, target: Path, names: list[str]) -> dict[str, str]:
    """Export the named relations, or all, and say what became of each."""
    target = target.resolve()
    if target.exists() and target.samefile(source):
        raise UserError(f"{target} is the source; choose another target")
    _check_replaceable(target)
    as_file = not target.is_dir() and (target.exists() or target.suffix.lower() in _FILE_SUFFIXES)
    with replacing(target) as staging, duckmine.connect(source, read_only=True) as con:
        database = Database(con)
        relations = [database.find([name]) or database.find(name.split(".")) for name in names]
        if None in relations:
            raise UserError(f"{source} has no table or view {names[relations.index(None)]!r}")
        chosen = list(dict.fromkeys(filter(None, relations))) or list(database)
        return (_write_file if as_file else _write_folder)(database, chosen, staging)
