"""The tables that a call names, and the types of their columns."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from duckmine.plan.sql import aliased, literal, quote
from duckmine.runtime.errors import UserError

_INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM")
_FRACTIONAL = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_TEMPORAL = re.compile(r"DATE|INTERVAL|TIME[A-Z_ ]*")
_LIST = re.compile(r"(.*)\[\d*\]", re.DOTALL)
_UNNAMED = re.compile(r"column\d+|_\d+")  # the CSV reader's names for columns without a heading
_CSV_FILE = re.compile(r"\.(csv|tsv|txt)(\.gz|\.zst)?$", re.IGNORECASE)
_LOST_HEADER = "header = true, delim = ';', or skip = 1 to pass a title"
_TOKEN = re.compile(r"""(?:"[^"]*")+|(?:'[^']*')+|[(),]""")


def type_members(sql_type: str) -> list[str]:
    """What stands between the outer brackets of STRUCT(...) or MAP(...), split at its own commas."""
    members, depth, start = [], 0, sql_type.index("(") + 1
    for token in _TOKEN.finditer(sql_type):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if (token[0], depth) in {(",", 1), (")", 0)}:
            members.append(sql_type[start : token.start()].strip())
            start = token.end()
    return members


@lru_cache(maxsize=64)  # a call is read while planning, and again by each step
def struct_fields(sql_type: str) -> tuple["Column", ...]:
    """The fields of a STRUCT type as DuckDB's `typeof` writes it."""
    fields = []
    for member in type_members(sql_type):
        if quoted := re.match(r'(?:"[^"]*")+', member):
            name, field_type = quoted[0][1:-1].replace('""', '"'), member[quoted.end() + 1 :]
        else:
            name, field_type = member.split(" ", 1)
        fields.append(Column(name, field_type))
    return tuple(fields)


@dataclass(frozen=True)
class Column:
    name: str
    type: str

    @property
    def sql(self) -> str:
        return quote(self.name)

    @property
    def short_type(self) -> str:
        """Gives the type's name, shortened for a message."""
        return self.type if len(self.type) <= 60 else self.type[:57] + "..."

    @property
    def is_integer(self) -> bool:
        return bool(_INTEGER.fullmatch(self.type))

    @property
    def is_float(self) -> bool:
        """Whether the type can hold NaN and infinities."""
        return self.type in {"FLOAT", "DOUBLE"}

    @property
    def is_number(self) -> bool:
        """A column of bare NULLs counts, as numbers that are all missing."""
        return self.is_integer or bool(_FRACTIONAL.fullmatch(self.type)) or self.type == '"NULL"'

    @property
    def is_boolean(self) -> bool:
        return self.type == "BOOLEAN"

    @property
    def is_temporal(self) -> bool:
        return bool(_TEMPORAL.fullmatch(self.type))

    @property
    def is_moment(self) -> bool:
        return self.is_temporal and self.type.startswith(("DATE", "TIMESTAMP"))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether `as_double` applies."""
        return self.is_number or self.is_boolean or self.is_temporal

    @property
    def is_text(self) -> bool:
        return self.type in {"VARCHAR", "UUID"} or self.is_enum

    @property
    def is_enum(self) -> bool:
        return self.type.startswith("ENUM(") and self.type.endswith(")")

    @property
    def element(self) -> "Column | None":
        """For a list or array, a column of its elements' type."""
        match = _LIST.fullmatch(self.type)
        return Column(self.name, match[1]) if match else None

    @property
    def is_sparse(self) -> bool:
        """Whether this is a MAP from text to number."""
        if not (self.type.startswith("MAP(") and self.type.endswith(")")):
            return False
        key, value = (Column(self.name, member) for member in type_members(self.type))
        return (key.is_text or key.is_integer) and (value.is_number or value.is_boolean)

    def as_double(self) -> str:
        """SQL for the value as a DOUBLE: dates count days, and times, timestamps and intervals seconds."""
        if not self.is_temporal:
            return self.sql if self.type == "DOUBLE" else f"{self.sql}::DOUBLE"  # wide tables bind sooner
        number = f"epoch({self.sql}) / 86400" if self.type == "DATE" else f"epoch({self.sql})"
        if not self.is_moment:
            return number
        # `epoch` gives NULL for an infinity, and fails on the years that only the coarse types can hold.
        number = f"try({number})" if self.type in {"TIMESTAMP_S", "TIMESTAMP_MS"} else number
        return f"CASE WHEN {self.sql} IS NOT NULL THEN coalesce({number}, 'inf'::DOUBLE) END"

    def from_double(self, value: str) -> str:
        """The reverse of `as_double`."""
        microseconds = f"round({value} * 1e6)::BIGINT"
        if self.type == "DATE":
            return f"DATE '1970-01-01' + round({value})::INTEGER"
        if self.type.startswith("TIMESTAMP"):
            value = f"to_timestamp({value})" if self.type.endswith("ZONE") else f"make_timestamp({microseconds})"
        elif self.is_temporal:
            origin = "" if self.type == "INTERVAL" else "TIME '00:00' + "
            value = f"{origin}to_microseconds({microseconds})"
        elif self.is_integer or self.is_boolean:
            value = f"round({value})"
        return f"({value})::{self.type}"

    def nan_as_null(self, value: str = "") -> str:
        """SQL for the column, or for another `value` of its type, with NULL for NaN."""
        value = value or self.sql
        return f"nullif({value}, 'nan')" if self.is_float else value

    def as_text(self, value: str = "") -> str:
        """SQL for the column, or for another `value` of its type, as text. Equal values give equal texts."""
        value = value or self.sql
        return (f"nullif({value} + 0, 'nan')" if self.is_float else f"({value})") + "::VARCHAR"


def shown(value: str | None) -> str:
    """One of a column's values, for a message."""
    return "NULL" if value is None else repr(value if len(value) <= 60 else value[:57] + "...")


def _uncollated(column: Column) -> str | None:
    if column.type == "VARCHAR[]":
        return f"list_transform({column.sql}, lambda __duckmine_text: __duckmine_text COLLATE C)"
    return f"{column.sql} COLLATE C" if column.type == "VARCHAR" else None


@dataclass(frozen=True)
class Table:
    """Text in the columns `uncollated` is compared exactly, whatever the connection's `default_collation`.

    `relation` is SQL to read in place of the table.
    """

    name: str
    row_type: str
    uncollated: tuple[Column, ...] = ()
    relation: str = ""

    @property
    def sql(self) -> str:
        table = self.relation or f"query_table({literal(self.name)})"
        texts = {column.name: sql for column in self.uncollated if (sql := _uncollated(column))}
        return f"(SELECT * REPLACE ({aliased(texts)}) FROM {table})" if texts else table

    @property
    def is_csv(self) -> bool:
        return bool(_CSV_FILE.search(self.name))

    @cached_property
    def columns(self) -> list[Column]:
        return list(struct_fields(self.row_type))

    @cached_property
    def _by_name(self) -> dict[bytes, Column]:
        # Like DuckDB, ignore the case of ASCII letters only: "É" and "é" can be two columns.
        return {column.name.encode().lower(): column for column in self.columns}

    def find(self, name: str) -> Column | None:
        return self._by_name.get(name.encode().lower())

    def column(self, name: str, argument: str) -> Column:
        """The column that `argument` names, or an error that suggests the nearest names."""
        if column := self.find(name):
            return column
        names = {column.name.lower(): column for column in self.columns}
        if column := names.get(name.lower()):
            return column
        nearest = difflib.get_close_matches(name.lower(), names, n=5, cutoff=0)
        choices = ", ".join(repr(names[key].name) for key in nearest)
        lacks = f"{argument} names the column {name!r}, which {self.name!r} lacks"
        if (len(names) == 1 and self.is_csv) or any(map(_UNNAMED.fullmatch, names)):
            raise UserError(f"{lacks}; it has {choices} (for a CSV file, try read_csv with {_LOST_HEADER})")
        raise UserError(f"{lacks}; it has {choices}")
