"""Writes tables and views for tools that have no Python: as a DuckDB file, or as a folder of Parquet files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

import duckmine
from duckmine.plan.schema import Column
from duckmine.plan.sql import aliased, literal, quote
from duckmine.publishing.interrupting import interruptible
from duckmine.publishing.live_views import LiveView, NotLive
from duckmine.publishing.relations import ExportedDatabase, Relation, columns_of, name_key, readable, without_enums
from duckmine.publishing.replacing import replacing
from duckmine.publishing.targets import MARK, check_replaceable, mark_file, mark_folder
from duckmine.runtime.errors import UserError

_FILE_SUFFIXES = {".duckdb", ".ddb", ".db"}
_STORAGE_VERSION = "v1.0.0"
# DuckDB would write these to Parquet as DOUBLE, and lose digits.
_PARQUET_TYPES = {"HUGEINT": "DECIMAL(38, 0)", "UHUGEINT": "VARCHAR"}
# A field's name is followed by a space and its type, and a type by none.
_QUOTED_OR_WIDE_INTEGER = re.compile(r"""'[^']*'|"[^"]*"|\bU?HUGEINT\b(?! )""")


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


class Planner:
    """Tries each view on empty tables in a bare DuckDB, so that one which would not work there is stored instead.

    Only the `chosen` relations leave. `plans` lists them, each after those that it reads.
    """

    def __init__(self, database: ExportedDatabase, chosen: list[Relation], catalog: str) -> None:
        """`catalog` is the name under which readers will open the export."""
        self._database, self._chosen, self._catalog, self._bare = database, set(chosen), catalog, duckdb.connect()
        self.plans: dict[Relation, Plan] = {}
        for relation in chosen:
            self._plan(relation)

    def _plan(self, relation: Relation) -> None:
        if relation not in self.plans:
            self._bare.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(relation.schema)}")
            with _blaming(relation):
                self.plans[relation] = self._view_or_table(relation)

    def _columns(self, relation: Relation) -> list[Column]:
        return columns_of(self._database.con, f"FROM {relation.in_source}")

    def _view_or_table(self, relation: Relation) -> Plan:
        try:
            return self._view(relation) if relation.definition else self._table(relation, "table")
        except NotLive as reason:
            return self._table(relation, f"table, from a view ({reason})")

    def _table(self, relation: Relation, outcome: str) -> Plan:
        columns, rows = self._columns(relation), relation.in_source
        if relation.definition and self._chosen != set(self._database):
            rows = f"(SELECT {without_enums(columns)} FROM {rows})"
        query = f"SELECT {readable(columns)} FROM {rows}"
        empty = ", ".join(f"NULL::{c.type} AS {c.sql}" for c in columns_of(self._database.con, query))
        self._bare.execute(f"CREATE TABLE {relation.sql} AS SELECT {empty}")
        return Plan(relation, query, outcome)

    def _view(self, relation: Relation) -> Plan:
        query, predicts = self._live_query(relation)
        if (selected := readable(columns := self._columns(relation))) != ", ".join(column.sql for column in columns):
            query = f"SELECT {selected} FROM ({query})"
        self._bare.execute(f"CREATE VIEW {relation.sql} AS {query}")
        return Plan(relation, query, "live view, scoring in plain SQL" if predicts else "view", is_view=True)

    def _live_query(self, relation: Relation) -> tuple[str, bool]:
        """A query for the view's own columns in the export, and whether it scores."""
        unnamed: list[str] = []
        view = LiveView(self._database, relation, lambda read: self._in_export(read, unnamed))
        if unnamed:
            raise Unnamed(unnamed)
        try:
            found = columns_of(self._bare, view.query)
        except duckdb.Error as error:
            raise NotLive(f"it would fail without the source: {str(error).splitlines()[0]}") from None
        columns = self._columns(relation)
        if [column.type for column in found] != [column.type for column in columns]:
            raise NotLive("its columns would change")
        if found == columns:
            return view.query, view.predicts
        return f"FROM ({view.query}) renamed({', '.join(column.sql for column in columns)})", view.predicts

    def _in_export(self, relation: Relation, unnamed: list[str]) -> str:
        """SQL for a relation that a view reads, less the text columns that it gains. An unnamed view is written out."""
        if relation not in self._chosen:
            try:
                if relation.definition:
                    return f"({self._live_query(relation)[0]})"
                unnamed.append(relation.label)
            except NotLive as reason:
                unnamed += reason.labels if isinstance(reason, Unnamed) else [relation.label]
            return relation.sql
        if name_key(relation.schema) == name_key(self._catalog) != "main":
            raise NotLive(f"DuckDB cannot tell the schema {relation.schema} from a file of that name")
        self._plan(relation)
        columns = self._columns(relation)
        if len(columns_of(self._bare, f"FROM {relation.sql}")) == len(columns):
            return relation.sql
        return f"(SELECT {', '.join(column.sql for column in columns)} FROM {relation.sql})"


class Unnamed(NotLive):
    def __init__(self, labels: list[str]) -> None:
        self.labels = list(dict.fromkeys(labels))
        super().__init__(
            f"to keep it live, also name {' and '.join(self.labels)}, whose rows and columns then all leave"
        )


@contextmanager
def _writing(con: duckdb.DuckDBPyConnection, path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    con.execute(f"ATTACH {literal(str(path))} AS {MARK} (READ_WRITE, STORAGE_VERSION '{_STORAGE_VERSION}')")
    yield con
    con.execute(f"CHECKPOINT {MARK}; DETACH {MARK}")


def _write_file(
    database: ExportedDatabase, relations: list[Relation], path: Path, catalog: str
) -> list[tuple[str, str]]:
    plans = Planner(database, relations, catalog).plans
    with _writing(database.con, path) as con:
        for plan in plans.values():
            con.execute(f"CREATE SCHEMA IF NOT EXISTS {MARK}.{quote(plan.relation.schema)}")
            if not plan.is_view:
                with _blaming(plan.relation):
                    con.execute(f"CREATE TABLE {MARK}.{plan.relation.sql} AS {plan.query}")
    # Views are bound away from the source, whose name may be that of a schema.
    with duckdb.connect() as bare, _writing(bare, path) as con:
        con.execute(f"USE {MARK}")
        for plan in plans.values():
            if plan.is_view:
                con.execute(f"CREATE VIEW {MARK}.{plan.relation.sql} AS {plan.query}")
        con.execute("USE memory")
    # A view's text can change once it has been stored, so the digests are taken from the file.
    with duckdb.connect() as bare, _writing(bare, path) as con:
        con.execute(f"USE {MARK}")
        mark_file(con, [each.label for each in plans])
        con.execute("USE memory")
    return [(plan.relation.label, plan.outcome) for plan in plans.values()]


def _with_all_digits(column: Column) -> str:
    exact = _QUOTED_OR_WIDE_INTEGER.sub(lambda found: _PARQUET_TYPES.get(found[0], found[0]), column.type)
    return column.sql if exact == column.type else f"{column.sql}::{exact}"


def _write_folder(database: ExportedDatabase, relations: list[Relation], path: Path) -> list[tuple[str, str]]:
    path.mkdir()
    files = []
    for relation in relations:
        parts = [relation.name] if relation.schema == "main" else [relation.schema, relation.name]
        # Only what a file name cannot hold, or would be misread for, is escaped.
        escaped = ("".join(c if c.isalnum() or c in " _-" else f"%{ord(c):02X}" for c in part) for part in parts)
        file = ".".join(escaped) + ".parquet"
        if (path / file).exists():
            raise UserError(f"{relation.label} would overwrite another's file, as this disk ignores case; rename one")
        files.append((relation.label, file))
        with _blaming(relation):
            columns = columns_of(database.con, f"FROM {relation.in_source}")
            exact = {column.name: _with_all_digits(column) for column in columns}
            query = f"SELECT {readable(columns)} FROM (SELECT {aliased(exact)} FROM {relation.in_source})"
            database.con.execute(f"COPY ({query}) TO {literal(str(path / file))} (FORMAT parquet)")
    mark_folder(path)
    return files


def export(source: Path, target: Path, names: list[str], force: bool = False) -> list[tuple[str, str]]:
    """Export the named relations, or all, and say what became of each. `force` replaces an export that has changed."""
    target = target.resolve()
    if target.exists() and target.samefile(source):
        raise UserError(f"{target} is the source; choose another target")
    if not target.parent.is_dir():
        raise UserError(f"there is no folder {target.parent}; make it, or choose another target")
    check_replaceable(target, force)
    as_file = not target.is_dir() and (target.exists() or target.suffix.lower() in _FILE_SUFFIXES)
    with replacing(target) as staging, duckmine.connect(source, read_only=True) as con, interruptible(con):
        database = ExportedDatabase(con)
        relations = [database.find([name]) or database.find(name.split(".")) for name in names]
        if None in relations:
            raise UserError(f"{source} has no table or view {names[relations.index(None)]!r}")
        chosen = list(dict.fromkeys(filter(None, relations))) or list(database)
        if as_file:
            return _write_file(database, chosen, staging, catalog=target.name.partition(".")[0])
        return _write_folder(database, chosen, staging)
