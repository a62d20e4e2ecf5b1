"""The tables that a step gets beside its source, such as a reference, models or rules. Each has a name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from duckmine.plan.call import Call
from duckmine.plan.queries import matching_groups, read_as_they_are
from duckmine.plan.schema import Table
from duckmine.plan.source import GROUP, GROUPS
from duckmine.plan.sql import quote, struct, template


class SideTable(NamedTuple):
    """`columns` are SQL over the relation `rows`. The step gets them sorted by `order`, or else in no order.

    If one of them is `GROUP`, a step that gets only some of the source's groups gets only their rows.
    """

    rows: str
    columns: Mapping[str, str]
    order: str = ""

    @classmethod
    def of(cls, rows: str, *names: str, order: str = "") -> SideTable:
        """The columns of those names, as they are."""
        return cls(rows, {name: quote(name) for name in names}, order)

    @property
    def as_list(self) -> str:
        order = f" ORDER BY {self.order} ASC" if self.order else ""
        return f"(SELECT list({struct(dict(self.columns))}{order}) FROM {self.rows})"


SideTables = Mapping[str, SideTable]


def packed(tables: SideTables | None) -> str:
    """SQL for all of them as one value, which a UDF can take."""
    return struct({name: table.as_list for name, table in tables.items()}) if tables else "NULL"


def matched_by_group(call: Call, table: Table, read: dict[str, str], sent: dict[str, str] | None = None) -> SideTable:
    """A user's second table. Under `by`, each row comes with the `GROUP` of the source that it matches by value.

    `read` is SQL over the table, by name. `sent` is SQL over those names, and by default is they themselves.
    """
    sent = sent or {name: quote(name) for name in read}
    rows = f"(SELECT {call.source.group_key(table)} AS __duckmine_key, {read_as_they_are(read)} FROM {table.sql})"
    if not call.by:
        return SideTable(rows, sent)
    return SideTable(with_groups_of_source(call, table, rows), sent | {GROUP: GROUP})


def with_groups_of_source(call: Call, table: Table, rows: str) -> str:
    """A relation of the table's `rows`, which have its groups as `__duckmine_key`, and get the source's `GROUP`."""
    groups = f"SELECT {call.source.group_key()} AS value, {GROUP} FROM {GROUPS}"
    matches = matching_groups(call, groups, table, "SELECT __duckmine_key AS value FROM __duckmine_side")
    return template("side_table_by_group", rows=rows, groups=groups, matches=matches)
