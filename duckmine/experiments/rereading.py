"""A source for a query that makes several passes over it."""

import re
from dataclasses import replace

from duckmine.plan.schema import Table
from duckmine.plan.sql import quote, template

_PLAIN_NAME = re.compile(r"\w+(\.\w+){0,2}")
_PROBES = ["rowid", "file_row_number"]


def rereadable(table: Table) -> tuple[str, str]:
    """The CTEs that make the source safe to read again, and the SQL that reads it through them.

    A stored table or a Parquet file gives the same rows each time, and is simply scanned again. Any other source is
    read once, and the columns that the query uses are kept.
    """
    again = replace(table, relation="__duckmine_again").sql
    is_parquet = table.name.lower().endswith(".parquet")
    is_as_named = not table.relation.startswith("(") and not any(map(table.find, _PROBES))
    if not (is_as_named and (is_parquet or _PLAIN_NAME.fullmatch(table.name))):
        return f"__duckmine_again AS MATERIALIZED (FROM {table.sql})", again
    name = quote(table.name) if is_parquet else ".".join(map(quote, table.name.split(".")))
    return template("read_again", table=name), again
