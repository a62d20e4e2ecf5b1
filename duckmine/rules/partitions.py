"""A step's lines as partitions of whole baskets, each small enough to be mined in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.declare.steps import Rows, split
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts, Room

if TYPE_CHECKING:
    from duckmine.kernels.rules.baskets import Baskets
    from duckmine.kernels.rules.partitioned_itemsets import Partitions

# A line takes up to 32 bytes while it is indexed, and a partition can get up to twice its share.
_BYTES_PER_LINE = 64
# Positions in a partition are int32.
_MOST_LINES = 2**28
# With a lower count than this in each partition, chance would make far too many candidates.
_LEAST_SHARE = 16


def lines_within(memory: int) -> int:
    """How many lines to plan for a partition."""
    return min(memory // _BYTES_PER_LINE, _MOST_LINES)


def capacity(room: Room, lines: int) -> int:
    """The lines of a partition that fits, and leaves no slot idle."""
    return min(lines_within(room.memory), lines // room.slots + 1)


def partitions_of(
    rows: Rows,
    groups: np.ndarray,
    lines: np.ndarray,
    min_counts: np.ndarray | None = None,
    keys: pa.Array | None = None,
) -> Partitions:
    """`groups`, `lines` and `min_counts` are by item. Closes `rows`.

    SQL has packed each line into a number, unless the source is read in pieces.
    Then `keys` are the items of piece_lines.sql.
    """
    from duckmine.kernels.rules.baskets import index_baskets
    from duckmine.kernels.rules.partitioned_itemsets import Partitions, plan_partitions

    if rows.are_one_part and lines.sum() <= _MOST_LINES:
        baskets = index_baskets(_whole_baskets(rows.table()), groups)
        rows.close()
        return Partitions(Parts.of(baskets), np.ones(len(groups), np.int64))
    room = rows.parts.room
    first, spread = plan_partitions(groups, lines, capacity(room, int(lines.sum())))
    if min_counts is not None:
        needed = plan_partitions(groups, lines, lines_within(room.memory))[1]
        spread = np.clip(min_counts // _LEAST_SHARE, needed, spread)
    if keys is None:
        piles, index = rows.parts.deal(_split_packed, first, spread), _index_packed
    else:
        piles, index = rows.parts.deal(_split_keyed, keys, first, spread), _index_keyed
    rows.close()
    return Partitions(rows.parts.joined([pile.parts for pile in piles.values()]).derive(index, groups), spread)


def _packed(table: pa.Table) -> np.ndarray:
    return pc.list_flatten(table["lines"]).to_numpy()


def _whole_baskets(table: pa.Table) -> list[np.ndarray]:
    """SQL sends either one line to a list, or lists of whole baskets: see basket_line_lists.sql."""
    if pc.max(pc.list_value_length(table["lines"])).as_py() == 1:
        return [np.array(_packed(table))]
    return [each.values.to_numpy() for each in table["lines"]]


def _split_packed(table: pa.Table, first: np.ndarray, spread: np.ndarray) -> dict[int, np.ndarray]:
    from duckmine.kernels.rules.partitioned_itemsets import deal_lines

    shares = deal_lines(np.array(_packed(table)), first, spread, (first + spread).max())
    return {partition: share for partition, share in enumerate(shares) if len(share)}


def _index_packed(shares: list[np.ndarray], groups: np.ndarray) -> Baskets:
    from duckmine.kernels.rules.baskets import index_baskets

    return index_baskets([np.concatenate(shares)], groups)


def _split_keyed(table: pa.Table, keys: pa.Array, first: np.ndarray, spread: np.ndarray) -> dict[int, pa.Table]:
    numbers = pc.index_in(table["item"], keys.cast(table["item"].type))
    table = table.drop_columns("item").append_column("item", numbers).filter(numbers.is_valid())
    items = table["item"].to_numpy()
    return split(table, first[items] + table["draw"].to_numpy() % spread[items])


def _index_keyed(shares: list[pa.Table], groups: np.ndarray) -> Baskets:
    from duckmine.kernels.rules.baskets import ITEMS

    table = pa.concat_tables(shares)
    baskets = table["basket"].dictionary_encode().combine_chunks().indices.to_numpy()
    return _index_packed([baskets.astype(np.int64) * ITEMS + table["item"].to_numpy()], groups)
