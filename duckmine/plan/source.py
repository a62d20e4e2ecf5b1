"""A call's source: its columns, its groups, the order that the function asks for, and the place of its rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from duckmine.plan.schema import Column, Table
from duckmine.plan.spellings import SpellingCheck
from duckmine.plan.sql import struct, template

# Columns that planned SQL adds: a row's place in the source, from 1, and the number of its group, from 0.
ROW, GROUP = "__duckmine_row", "__duckmine_group"
KEPT_SOURCE, GROUPS = "__duckmine_source", "__duckmine_groups"
PIECE = "__duckmine_piece"
"""Some consecutive rows of the source, with `ROW` and perhaps `GROUP`, for a query that runs on each such piece."""


class Scan(NamedTuple):
    """The source's `rows` as a relation, and under `by` the same `numbered` with `GROUP`. Both need the `ctes`."""

    rows: str
    numbered: str = ""
    ctes: str = ""

    @property
    def relation(self) -> str:
        return self.numbered or self.rows


@dataclass(frozen=True)
class Source(Table):
    """If `on_workers`, it is a set of files that the workers of a cluster read. Only the engine asks that.

    `keeps_order` says whether DuckDB scans it in order.
    """

    by: tuple[Column, ...] = ()
    order: Column | None = None
    on_workers: bool = False
    keeps_order: bool = True
    spelling_check: SpellingCheck = field(default_factory=SpellingCheck)

    @property
    def aligns_on_workers(self) -> bool:
        """Whether the workers' answers can be put beside the rows of the caller's own scan."""
        return self.on_workers and self.keeps_order

    @property
    def keys(self) -> str:
        """The group columns, each followed by a comma, to start a select list; empty without `by`."""
        return "".join(f"{column.sql}, " for column in self.by)

    def group_key(self, table: Table | None = None) -> str:
        """SQL for all of `by` as one value, in the source or in another table."""
        fields = {column.name: (table or self).column(column.name, "by").sql for column in self.by}
        return struct(fields) if fields else "true"

    def scan(self, relation: str = "") -> Scan:
        """A scan of the source, or of a `relation` of its rows. Under `by` the CTE `GROUPS` reads it too."""
        relation = relation or self.sql
        if not self.by:
            return Scan(relation)
        keys = self.keys.rstrip(", ")
        groups = template(
            "groups", keys=keys, distinct=self.spelling_check.on(f"SELECT DISTINCT {keys} FROM {relation}")
        )
        same_group = " AND ".join(f"source.{c.sql} IS NOT DISTINCT FROM keys.{c.sql}" for c in self.by)
        numbered = f"(SELECT source.*, keys.{GROUP} FROM {relation} source JOIN {GROUPS} keys ON {same_group})"
        return Scan(relation, numbered, f"{GROUPS} AS MATERIALIZED ({groups})")

    def kept(self, columns: str = "*", read_twice: bool = False) -> Scan:
        """A scan of that select list as the CTE `KEPT_SOURCE`, which is stored if need be, to read the source once."""
        stored = "MATERIALIZED" if read_twice or self.by else "NOT MATERIALIZED"
        scan = self.scan(KEPT_SOURCE)
        ctes = [f"{KEPT_SOURCE} AS {stored} (SELECT {columns} FROM {self.sql})", scan.ctes]
        return scan._replace(ctes=", ".join(filter(None, ctes)))
