"""Delivers the side tables that SQL has packed into one value."""

from __future__ import annotations

from duckmine.encode.arrow import plain
from duckmine.plan.source import GROUP
from duckmine.runtime.lazy import pa, pc

Tables = dict[str, "pa.Table"]
"""A step's side tables, by name."""


def unpacked(value: pa.Array) -> Tables:
    """Gives the side tables in the array of length one in which a UDF gets the result of `packed`."""
    if value.null_count:
        return {}
    lists = zip(value.type.names, plain(value).flatten(), strict=True)
    return {name: pa.Table.from_batches([pa.RecordBatch.from_struct_array(own.flatten())]) for name, own in lists}


def for_groups_of(rows: pa.Table, tables: Tables) -> Tables:
    """Each table that is matched by group keeps only the groups that these rows have."""
    grouped = {name: table for name, table in tables.items() if GROUP in table.column_names}
    if not grouped or GROUP not in rows.column_names:
        return tables
    groups = pc.unique(rows[GROUP])
    return tables | {name: table.filter(pc.is_in(table[GROUP], groups)) for name, table in grouped.items()}
