"""The tables that a call names, and the types of their columns."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property

from duckmine.core.sql import literal, quote
from duckmine.runtime.errors import UserError

_INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM")
_FRACTIONAL = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_TEMPORAL = re.compile(r"DATE|INTERVAL|TIME[A-Z_ ]*")
_LIST = re.compile(r"(.*)\[\d*\]", re.DOTALL)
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


def struct_fields(sql_type: str) -> list["Column"]:
    """The fields of a STRUCT type as DuckDB's `typeof` writes it."""
    fields = []
    for member in type_members(sql_type):
        if quoted := re.match(r'(?:"[^"]*")+', member):
            name, field_type = quoted[0][1:-1].replace('""', '"'), member[quoted.end() + 1 :]
        else:
            name, field_type = member.split(" ", 1)
        fields.append(Column(name, field_type))
    return fields


@dataclass(frozen=True)
class Column:
    name: str
    type: str

    @property
    def sql(self) -> str:
        return quote(self.name)

    @property
    def is_integer(self) -> bool:
        return bool(_INTEGER.fullmatch(self.type))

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
    def is_numeric(self) -> bool:
        """Whether `as_double` applies."""
        return self.is_number or self.is_boolean or self.is_temporal

    @property
    def is_text(self) -> bool:
        return self.type in {"VARCHAR", "UUID"} or (self.type.startswith("ENUM(") and self.type.endswith(")"))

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
            return f"{self.sql}::DOUBLE"
        number = f"epoch({self.sql}) / 86400" if self.type == "DATE" else f"epoch({self.sql})"
        if self.type.startswith(("DATE", "TIMESTAMP")):
            return f"CASE WHEN isinf({self.sql}) THEN 'inf'::DOUBLE ELSE {number} END"
        return number


@dataclass(frozen=True)
class Table:
    name: str
    row_type: str

    @property
    def sql(self) -> str:
        return f"query_table({literal(self.name)})"

    @cached_property
    def columns(self) -> list[Column]:
        return struct_fields(self.row_type)

    @cached_property
    def _by_name(self) -> dict[bytes, Column]:
        # Like DuckDB, ignore the case of ASCII letters only: "É" and "é" can be two columns.
        return {column.name.encode().lower(): column for column in self.columns}

    def find(self, name: str) -> Column | None:
        return self._by_name.get(name.encode().lower())

    def column(self, name: str, argument: str) -> Column:
        """The column that `argument` names, or an error that suggests the nearest names."""
        names = {column.name.lower(): column for column in self.columns}
        if column := self.find(name) or names.get(name.lower()):
            return column
        nearest = difflib.get_close_matches(name.lower(), names, n=5, cutoff=0)
        choices = ", ".join(repr(names[key].name) for key in nearest)
        raise UserError(f"{argument} names the column {name!r}, which {self.name!r} lacks; it has {choices}")
