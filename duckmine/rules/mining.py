"""The plan and steps of `itemsets` and `assoc_rules`. SQL counts and prunes the items, and Python mines the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from duckmine.declare.steps import (
    Rows,
    WholeStep,
    whole_or_in_pieces,
    whole_step,
)
from duckmine.encode.arrow import Columns, lists, one_array
from duckmine.plan.call import Call
from duckmine.plan.queries import refusal
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP
from duckmine.plan.sql import aliased, literal, template
from duckmine.rules.checks import checked_items
from duckmine.rules.in_pieces import counts_in_pieces, mined_in_pieces
from duckmine.rules.partitions import partitions_of
from duckmine.rules.shapes import Shape
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

if TYPE_CHECKING:
    from duckmine.kernels.rules.itemset_tree import Tree

_ITEM_COLUMNS = "group_number", "lines", "baskets", "label", "in_antecedent", "in_consequent"
_ITEMS = SideTable.of("__duckmine_items", *_ITEM_COLUMNS, order="number")


def _is_own_label(call: Call) -> bool:
    return Shape(call).item.type in {"TINYINT", "SMALLINT", "INTEGER", "BIGINT"}


def items_behind(call: Call, labels: str) -> str:
    """SQL for the items behind a column of label lists."""
    if _is_own_label(call):
        return f"answers.{labels}::{Shape(call).item.type}[]"
    return f"list_select((FROM __duckmine_levels), answers.{labels})"


def _least_count(call: Call) -> int | None:
    """The count that replaces `min_support`, if there is one."""
    return call["min_count"] or (1 if call.arguments.get("most_frequent") else None)


def frequent_sql(call: Call) -> str:
    """SQL for whether an item with so many `lines` can be frequent among so many `baskets`."""
    count = _least_count(call)
    return f"lines >= {count}" if count else f"lines / baskets::DOUBLE >= {literal(call['min_support'])}"


def min_counts_of(call: Call, baskets: np.ndarray) -> np.ndarray:
    if count := _least_count(call):
        return np.full(len(baskets), count)
    # The product can be off by a rounding: 0.07 * 100 > 7, while 7 / 100 == 0.07.
    nearest = np.rint(call["min_support"] * baskets).astype(np.int64)
    return nearest + (nearest / baskets < call["min_support"])


def _allowed(shape: Shape, side: str) -> str:
    """SQL for whether an item may be on that side of a rule."""
    listed = shape.call.arguments.get(side)
    if listed is None:
        return "true"
    among = shape.is_among(listed)
    problem = UserError(f"no basket holds an item that {side} lists, such as {listed[0]!r}; check the spelling")
    unknown = refusal(shape.call, problem)
    return f"CASE WHEN (SELECT bool_or({among}) FROM __duckmine_supports) THEN {among} ELSE {unknown} END"


def plan_mining(call: Call, step: WholeStep, columns: dict[str, str]) -> str:
    call.check_summary(columns)
    shape = Shape(call)
    frequent_items = template(
        "frequent_items",
        frequent=frequent_sql(call),
        label="item::BIGINT" if _is_own_label(call) else "dense_rank() OVER (ORDER BY item ASC)",
        checked=checked_items(call, shape.is_wide),
        in_antecedent=_allowed(shape, "antecedent"),
        in_consequent=_allowed(shape, "consequent"),
    )

    def whole() -> tuple[str, str]:
        mined = step.sql(call, shape.coded_lines(), {"lines": "lines"}, {"items": _ITEMS})
        return f"{shape.ctes()}, {shape.item_counts()}", mined

    def in_pieces() -> tuple[str, str]:
        return counts_in_pieces(shape), mined_in_pieces(shape, step, _ITEMS)

    ctes, answers = whole_or_in_pieces(call, whole, in_pieces)
    keys, join = shape.group_keys(f"mined.{GROUP}")
    ctes = f"{ctes}, {frequent_items}"
    return template("mined_baskets", ctes=ctes, answers=answers, columns=aliased(columns), keys=keys, key_join=join)


class _FrequentItems:
    """What SQL found out about the items, as arrays by item number, and the baskets that hold them."""

    def __init__(self, call: Call, rows: Rows) -> None:
        items = rows.tables["items"]
        columns = (np.array(items[name]) for name in _ITEM_COLUMNS)
        groups, self.lines, self.baskets, self.labels, self.in_antecedent, self.in_consequent = columns
        self.groups = groups.astype(np.int32)
        self.max_size = min(call["max_size"] or len(groups), len(groups))
        self.min_counts = min_counts_of(call, self.baskets)
        keys = one_array(items["key"]) if "key" in items.column_names else None
        self.partitions = partitions_of(rows, self.groups, self.lines, self.min_counts, keys)

    def lists(self, tree: Tree, nodes: np.ndarray) -> pa.Array:
        from duckmine.kernels.rules.itemset_tree import item_lists

        return lists(*item_lists(tree, nodes, self.labels))

    def counts(self, tree: Tree, nodes: np.ndarray) -> Columns:
        last = tree.items[nodes]
        return {GROUP: self.groups[last], "baskets": self.baskets[last], "count": tree.counts[nodes]}


_COUNTS = {GROUP: "INTEGER", "baskets": "BIGINT", "count": "BIGINT"}


@whole_step({**_COUNTS, "items": "BIGINT[]"})
def mine_itemsets(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.rules.eclat import KINDS
    from duckmine.kernels.rules.partitioned_itemsets import frequent_itemsets

    items = _FrequentItems(call, rows)
    kind, limit = KINDS[call["kind"]], call["max_results"]
    tree = frequent_itemsets(items.partitions, items.min_counts, items.max_size, kind, limit)
    nodes = np.flatnonzero(tree.counts).astype(np.int32)
    return {**items.counts(tree, nodes), "items": items.lists(tree, nodes)}


@whole_step(
    {
        **_COUNTS,
        "antecedent": "BIGINT[]",
        "consequent": "BIGINT[]",
        "antecedent_count": "BIGINT",
        "consequent_count": "BIGINT",
    }
)
def mine_rules(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.rules.association_rules import Criteria, association_rules, counts_for_top

    items, limit = _FrequentItems(call, rows), call["max_results"]
    criteria = Criteria(
        items.baskets,
        items.in_antecedent,
        items.in_consequent,
        call["min_confidence"],
        call["min_lift"] or 0.0,
        items.max_size,
        call["max_consequent"],
        call["redundant"],
    )
    partitions, min_counts = items.partitions, items.min_counts
    if call["most_frequent"]:
        min_counts = counts_for_top(partitions, min_counts, items.groups, criteria, call["most_frequent"], limit)
    tree, whole, antecedents, consequents = association_rules(partitions, min_counts, criteria, limit)
    return {
        **items.counts(tree, whole),
        "antecedent": items.lists(tree, antecedents),
        "consequent": items.lists(tree, consequents),
        "antecedent_count": tree.counts[antecedents],
        "consequent_count": tree.counts[consequents],
    }
