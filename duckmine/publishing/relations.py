"""The tables and views of a database, as an export sees them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from duckmine.plan.schema import Column
from duckmine.plan.sql import aliased, literal, quote
from duckmine.runtime.errors import UserError

# These came with DuckDB 1.4 or later, so the older storage format cannot hold them.
_NEW_TYPE = re.compile(r"\b(VARIANT|GEOMETRY|TIME_NS|TIMESTAMPTZ_NS|TUPLE)($|[(),\[])")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_ENUM_OR_NAME = re.compile(r"""(?P<name>"[^"]*")|\bENUM\((?:'[^']*'|, )*\)""")


def name_key(name: str) -> str:
    """Like DuckDB, ignore the case of ASCII letters only: "Üb" and "üb" can be two tables."""
    return name.encode().lower().decode()


def dotted(path: Iterable[str]) -> str:
    return ".".join(map(quote, path))


@dataclass(frozen=True)
class Relation:
    """`home` is its catalog and schemas in the source. `definition` is a view's CREATE statement, None for a table."""

    home: tuple[str, ...]
    name: str
    definition: str | None

    @property
    def schema(self) -> str:
        """The older storage format has no nested schemas, so their names are joined."""
        return ".".join(self.home[1:])

    @property
    def sql(self) -> str:
        """Gives the relation's name in the export."""
        return f"{quote(self.schema)}.{quote(self.name)}"

    @property
    def in_source(self) -> str:
        return dotted([*self.home, self.name])

    @property
    def label(self) -> str:
        return self.name if self.schema == "main" else f"{self.schema}.{self.name}"


class ExportedDatabase:
    """The connection's current database. `macros` are the names of the user's own, in lower case."""

    def __init__(self, con: DuckDBPyConnection) -> None:
        self.con = con
        ((self.name,),) = con.sql("SELECT current_database()").fetchall()
        listing = " UNION ALL ".join(
            f"SELECT schema_oid, {kind}_name, {sql} FROM duckdb_{kind}s() "
            f"WHERE database_name = {literal(self.name)} AND NOT internal"
            for kind, sql in (("table", "NULL"), ("view", "sql"))
        )
        nesting = con.sql("SELECT oid, parent_schema_oid, schema_name FROM duckdb_schemas()").fetchall()
        parents = {oid: (parent, name) for oid, parent, name in nesting}

        def home(oid: int | None) -> tuple[str, ...]:
            return (self.name,) if oid is None else (*home(parents[oid][0]), parents[oid][1])

        found = sorted((Relation(home(oid), *rest) for oid, *rest in con.sql(listing).fetchall()), key=lambda r: r.sql)
        self._by_name: dict[tuple[str, str], Relation] = {}
        for each in found:
            if self._by_name.setdefault((name_key(each.schema), name_key(each.name)), each) is not each:
                raise UserError(f"two tables or views would both be exported as {each.label}; rename one's schema")
        macros = f"SELECT lower(function_name) FROM duckdb_functions() WHERE database_name = {literal(self.name)}"
        self.macros = {name for (name,) in con.sql(macros).fetchall()}

    def __iter__(self) -> Iterator[Relation]:
        return iter(self._by_name.values())

    def find(self, path: list[str], schema: str = "main") -> Relation | None:
        """What the dotted name `path` means in a view that belongs to `schema`."""
        *qualifiers, name = map(name_key, path)
        if qualifiers[:1] == [name_key(self.name)] and (*qualifiers, name) not in self._by_name:
            qualifiers = qualifiers[1:]
        places = [".".join(qualifiers)] if qualifiers else [name_key(schema), "main"]
        return next((self._by_name[place, name] for place in places if (place, name) in self._by_name), None)


def columns_of(con: DuckDBPyConnection, query: str) -> list[Column]:
    return [Column(name, sql_type) for name, sql_type, *_ in con.execute(f"DESCRIBE {query}").fetchall()]


def without_enums(columns: list[Column]) -> str:
    """A select list of `columns` with text in place of each ENUM, whose type lists values that no row may have."""
    return aliased({column.name: _enums_as_text(column) for column in columns})


def _enums_as_text(column: Column) -> str:
    plain = _ENUM_OR_NAME.sub(lambda found: found["name"] or "VARCHAR", column.type)
    return column.sql if plain == column.type else f"{column.sql}::{plain}"


def readable(columns: list[Column]) -> str:
    """A select list of `columns`, then a text column for each list of items, since BI tools cannot show lists.

    A model is left as it is, so that it still loads.
    """
    names = {name_key(column.name) for column in columns}
    selected = [f"{c.sql}::VARCHAR AS {c.sql}" if _is_new_type(c) else c.sql for c in columns]
    is_model = {"format_version", "checksum"} <= names
    for column in columns:
        holds_items = column.element and not column.element.is_float
        if holds_items and not is_model and f"{name_key(column.name)}_text" not in names:
            selected.append(f"array_to_string({column.sql}::VARCHAR[], ', ') AS {quote(column.name + '_text')}")
    return ", ".join(selected)


def _is_new_type(column: Column) -> bool:
    return bool(_NEW_TYPE.search(_QUOTED.sub("", column.type)))
