"""The tables and views of a database, as an export sees them."""

from collections.abc import Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from duckmine.core.schema import Column
from duckmine.core.sql import literal, quote

# These came with DuckDB 1.4 or later, so the older storage format cannot hold them.
_NEW_TYPES = ("VARIANT", "GEOMETRY", "TIME_NS", "TIMESTAMPTZ_NS", "TUPLE(")


@dataclass(frozen=True)
class Relation:
    """`definition` is a view's CREATE statement, and None for a table."""

    schema: str
    name: str
    definition: str | None

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.name)}"

    @property
    def label(self) -> str:
        return self.name if self.schema == "main" else f"{self.schema}.{self.name}"


class Database:
    def __init__(self, con: DuckDBPyConnection) -> None:
        self.con = con
        ((self.name,),) = con.sql("SELECT current_database()").fetchall()
        listing = " UNION ALL ".join(
            f"SELECT schema_name, {kind}_name, {sql} FROM duckdb_{kind}s() "
            f"WHERE database_name = {literal(self.name)} AND NOT internal"
            for kind, sql in (("table", "NULL"), ("view", "sql"))
        )
        found = (Relation(*row) for row in con.sql(f"{listing} ORDER BY ALL").fetchall())
        self._by_name = {(each.schema.lower(), each.name.lower()): each for each in found}

    def __iter__(self) -> Iterator[Relation]:
        return iter(self._by_name.values())

    def find(self, path: list[str], schema: str = "main") -> Relation | None:
        """What the dotted name `path` means in a view that belongs to `schema`."""
        *qualifiers, name = (part.lower() for part in path)
        if qualifiers[:1] == [self.name.lower()] and (*qualifiers, name) not in self._by_name:
            qualifiers = qualifiers[1:]
        places = [".".join(qualifiers)] if qualifiers else [schema.lower(), "main"]
        return next((self._by_name[place, name] for place in places if (place, name) in self._by_name), None)


def columns_of(con: DuckDBPyConnection, query: str) -> list[Column]:
    return [Column(name, sql_type) for name, sql_type, *_ in con.execute(f"DESCRIBE {query}").fetchall()]


def readable(columns: list[Column]) -> str:
    """A select list of `columns`, then a text column for each list of items, since BI tools cannot show lists.

    A model is left as it is, so that it still loads.
    """
    names = {column.name.lower() for column in columns}
    selected = [f"{c.sql}::VARCHAR AS {c.sql}" if _is_new_type(c) else c.sql for c in columns]
    for column in [] if {"format_version", "checksum"} <= names else columns:
        holds_items = column.element and column.element.type not in {"FLOAT", "DOUBLE"}
        if holds_items and f"{column.name.lower()}_text" not in names:
            selected.append(f"array_to_string({column.sql}::VARCHAR[], ', ') AS {quote(column.name + '_text')}")
    return ", ".join(selected)


def _is_new_type(column: Column) -> bool:
    return not column.is_text and any(name in column.type for name in _NEW_TYPES)
