"""Baskets in files that the workers of a cluster read. A hash of the basket brings its lines to one worker.

One step counts the items and baskets, from which SQL picks the frequent items as ever. A second mines those.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from duckmine.core.arrow import Columns
from duckmine.core.call import Call
from duckmine.core.cluster_files import PIECE, RemoteRows, on_workers
from duckmine.core.collecting import WholeStep, whole_step
from duckmine.core.groups import GROUP
from duckmine.core.rows import ROW, Rows
from duckmine.core.shapes import grouped_rows
from duckmine.core.sql import sort_key, template
from duckmine.functions.basket_partitions import lines_within
from duckmine.functions.basket_shapes import Shape
from duckmine.runtime.lazy import np, pa, pc

if TYPE_CHECKING:
    from duckmine.kernels.mining.baskets import Baskets
    from duckmine.kernels.mining.partitioned_itemsets import Partitions

# With a lower count than this in each partition, chance would make far too many candidates.
_LEAST_SHARE = 16


def _on_piece(name: str, shape: Shape) -> str:
    keys = {"basket_key": sort_key("basket"), "item_key": sort_key(shape.group, "item")}
    return template(name, lines=shape.lines_of(PIECE, ROW), group=shape.group, **keys)


def counts_on_cluster(shape: Shape) -> str:
    """The CTEs of item_counts.sql, behind `__duckmine_groups` if there are groups."""
    call = shape.call
    groups = grouped_rows(call, call.source.sql)[0] + ", " if call.by else ""
    counts = _count_baskets.sql_on_cluster(call, _on_piece("piece_item_counts", shape), bool(call.by))
    return groups + template("item_counts_on_cluster", counts=counts, type=shape.item.type)


def mined_on_cluster(shape: Shape, step: WholeStep, fields: str) -> str:
    """The step's answers. Its context lists those `fields` of the frequent items, and then each one's `key`."""
    listed = f"struct_pack({fields}, key := {sort_key('group_number', 'item')})"
    context = f"SELECT list({listed} ORDER BY number ASC) FROM __duckmine_items"
    call, files, sent, context = on_workers(shape.call, _on_piece("piece_lines", shape), bool(shape.call.by), context)
    return step.sql(call, f"{files} WHERE EXISTS (FROM __duckmine_items)", sent, context)


def _capacity(rows: RemoteRows, lines: int) -> int:
    """The lines of a partition that fits a worker, and leaves none idle."""
    return min(lines_within(rows.session.job.memory_limit), lines // rows.session.slots + 1)


@whole_step({GROUP: "INTEGER", "item": "VARCHAR", "lines": "BIGINT", "baskets": "BIGINT"})
def _count_baskets(_: Call, rows: Rows) -> Iterator[Columns]:
    assert isinstance(rows, RemoteRows)
    total = sum(rows.parts.map(len))
    piles = rows.parts.deal(_by_hash, total // _capacity(rows, total) + 1)
    return iter(rows.parts.joined(list(piles.values())).derive(_add_up))


def _by_hash(table: pa.Table, piles: int) -> np.ndarray:
    return table["draw"].to_numpy() % piles


def _add_up(tables: list[pa.Table]) -> pa.Table:
    grouped = pa.concat_tables(tables).group_by([GROUP, "item"], use_threads=False)
    sums = grouped.aggregate([("lines", "sum"), ("basket", "count_distinct")])
    return sums.rename_columns({"lines_sum": "lines", "basket_count_distinct": "baskets"})


def partitions_on_cluster(
    rows: RemoteRows, keys: pa.Array, groups: np.ndarray, lines: np.ndarray, min_counts: np.ndarray
) -> Partitions:
    """As `partitions_of`. `keys` are those of the items in piece_lines.sql."""
    from duckmine.kernels.mining.partitioned_itemsets import Partitions, plan_partitions

    first, spread = plan_partitions(groups, lines, _capacity(rows, int(lines.sum())))
    needed = plan_partitions(groups, lines, lines_within(rows.session.job.memory_limit))[1]
    spread = np.clip(min_counts // _LEAST_SHARE, needed, spread)
    piles = rows.parts.derive(_number_items, keys).deal(_partition_of_lines, first, spread)
    return Partitions(rows.parts.joined(list(piles.values())).derive(_index, groups).map, spread)


def _number_items(table: pa.Table, keys: pa.Array) -> pa.Table:
    numbers = pc.index_in(table["item"], keys.cast(table["item"].type))
    return table.drop_columns("item").append_column("item", numbers).filter(numbers.is_valid())


def _partition_of_lines(table: pa.Table, first: np.ndarray, spread: np.ndarray) -> np.ndarray:
    items = table["item"].to_numpy()
    return first[items] + table["draw"].to_numpy() % spread[items]


def _index(tables: list[pa.Table], groups: np.ndarray) -> Baskets:
    from duckmine.kernels.mining.baskets import ITEMS, index_baskets

    table = pa.concat_tables(tables)
    baskets = table["basket"].dictionary_encode().combine_chunks().indices.to_numpy()
    return index_baskets([baskets.astype(np.int64) * ITEMS + table["item"].to_numpy()], groups)
