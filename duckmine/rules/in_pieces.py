"""Baskets in a source that is read piece by piece. A hash of the basket brings its lines together.

One step counts the items and baskets, from which SQL picks the frequent items as ever. A second mines those.
"""

from __future__ import annotations

from collections.abc import Iterator

from duckmine.declare.steps import Rows, WholeStep, split, whole_step
from duckmine.encode.arrow import Columns
from duckmine.plan.call import Call
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP, PIECE, ROW
from duckmine.plan.sql import sort_key, template
from duckmine.rules.partitions import capacity
from duckmine.rules.shapes import Shape
from duckmine.runtime.lazy import pa


def _on_piece(name: str, shape: Shape) -> str:
    keys = {"basket_key": sort_key("basket"), "item_key": sort_key(shape.group, "item")}
    return template(name, lines=shape.lines_of(PIECE, ROW), group=shape.group, **keys)


def counts_in_pieces(shape: Shape) -> str:
    """The CTEs of item_counts.sql, behind `__duckmine_groups` if there are groups."""
    call = shape.call
    groups = call.source.scan().ctes + ", " if call.by else ""
    counts = _count_baskets.sql_over_pieces(call, _on_piece("piece_item_counts", shape), bool(call.by))
    return groups + template("item_counts_in_pieces", counts=counts, type=shape.item.type)


def mined_in_pieces(shape: Shape, step: WholeStep, items: SideTable) -> str:
    """The step's answers. Its side table of the frequent `items` gets the `key` by which lines name each of them."""
    items = items._replace(columns={**items.columns, "key": sort_key("group_number", "item")})
    lines, has_items = _on_piece("piece_lines", shape), f"EXISTS (FROM {items.rows})"
    return step.sql_over_pieces(shape.call, lines, bool(shape.call.by), {"items": items}, only_if=has_items)


@whole_step({GROUP: "INTEGER", "item": "VARCHAR", "lines": "BIGINT", "baskets": "BIGINT"})
def _count_baskets(_: Call, rows: Rows) -> Iterator[Columns]:
    total = sum(rows.parts.map(len))
    piles = rows.parts.deal(_split_by_hash, total // capacity(rows.parts.room, total) + 1)
    return rows.parts.joined([pile.parts for pile in piles.values()]).each(_add_up)


def _split_by_hash(table: pa.Table, piles: int) -> dict[int, pa.Table]:
    return split(table, table["draw"].to_numpy() % piles)


def _add_up(tables: list[pa.Table]) -> pa.Table:
    grouped = pa.concat_tables(tables).group_by([GROUP, "item"], use_threads=False)
    sums = grouped.aggregate([("lines", "sum"), ("basket", "count_distinct")])
    return sums.rename_columns({"lines_sum": "lines", "basket_count_distinct": "baskets"})
