"""Frequent itemsets and association rules. SQL counts and prunes the items, and Python mines what is left."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from duckmine.core.arrow import Columns, lists
from duckmine.core.call import Call
from duckmine.core.cluster_files import RemoteRows
from duckmine.core.collecting import WholeStep, whole_step
from duckmine.core.groups import GROUP
from duckmine.core.kinds import AnyColumn, AnyColumns, Count, Kind, NonNegative, Number, Share, Source, wrong
from duckmine.core.queries import refusal
from duckmine.core.rows import Rows
from duckmine.core.shapes import sql_function
from duckmine.core.sql import aliased, literal, template
from duckmine.functions.basket_checks import checked_items
from duckmine.functions.basket_cluster import counts_on_cluster, mined_on_cluster, partitions_on_cluster
from duckmine.functions.basket_partitions import partitions_of
from duckmine.functions.basket_shapes import Categorical, Shape
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa

if TYPE_CHECKING:
    from duckmine.kernels.mining.itemset_tree import Tree


class _Items(Kind):
    def check(self, name: str, value: Any, call: Call) -> list[Any]:
        if value == []:
            raise wrong(name, "an item or a list of at least one", value)
        return value if isinstance(value, list) else [value]


Items = Annotated[list[Any], _Items()]
Support = Annotated[
    float, Number("a share above 0 and up to 1 (for a number of baskets, use min_count)", lambda share: 0 < share <= 1)
]

_ITEM_FIELDS = "group_number, lines, baskets, label, sides := in_antecedent::INTEGER + 2 * in_consequent::INTEGER"


@sql_function(
    example="FROM itemsets('orders', 'product', basket := 'order_id', min_support := 0.05) ORDER BY count DESC, items"
)
def itemsets(
    call: Call,
    source: Source,
    items: AnyColumns,
    basket: AnyColumn | None = None,
    min_support: Support = 0.01,
    min_count: Count | None = None,
    max_size: Count | None = None,
    kind: Literal["all", "closed", "maximal"] = "all",
    max_results: Count = 10_000_000,
    categorical: Categorical | None = None,
) -> str:
    """The sets of items that are often in one basket: `items` (a sorted list), `size`, `count` and `support`.

    `items` is a column of items beside a `basket` column, or one column of lists, or a list of columns. In the
    last, a boolean or 0/1 column gives the item `Female`, and one that is text or listed in `categorical` gives
    `class=first`. An itemset must be in the share `min_support` of baskets, or else in `min_count` of them.
    `kind := 'closed'` keeps those that no larger itemset equals in count, and `'maximal'` those that no larger
    frequent one contains. More than `max_results` rows is an error.
    """
    columns = {
        "items": _typed(call, "items"),
        "size": "len(answers.items)::INTEGER",
        "count": "answers.count",
        "support": "answers.count / answers.baskets::DOUBLE",
    }
    return _plan(call, _itemsets, columns)


@sql_function(
    example="FROM assoc_rules('orders', 'product', basket := 'order_id', min_support := 0.04) "
    "ORDER BY lift DESC, antecedent"
)
def assoc_rules(
    call: Call,
    source: Source,
    items: AnyColumns,
    basket: AnyColumn | None = None,
    min_support: Support = 0.01,
    min_count: Count | None = None,
    min_confidence: Share = 0.5,
    min_lift: NonNegative | None = None,
    max_size: Count | None = None,
    antecedent: Items | None = None,
    consequent: Items | None = None,
    max_consequent: Count = 1,
    redundant: bool = True,
    most_frequent: Count | None = None,
    max_results: Count = 10_000_000,
    categorical: Categorical | None = None,
) -> str:
    """Rules that say: baskets with the `antecedent` tend to hold the `consequent`, both sorted lists of items.

    Also gives `count`, `antecedent_count`, `consequent_count`, `support`, `confidence`, `lift`, `leverage` and
    `conviction`. Baskets and `min_support` are as for `itemsets`, all thresholds are inclusive, and `max_size`
    counts both sides. The arguments `antecedent` and `consequent` list the items allowed on that side.
    `redundant := false` drops a rule when one with part of its antecedent is as confident. `most_frequent := 100`
    replaces `min_support`, and gives the 100 rules of highest count, with ties. More than `max_results` rows is
    an error.
    """
    if max_size == 1:
        raise wrong("max_size", "2 or more, since it counts both sides of a rule", max_size)
    both, left, right, total = (
        f"answers.{name}" for name in ("count", "antecedent_count", "consequent_count", "baskets")
    )
    misses = f"({left} - {both})"
    columns = {
        "antecedent": _typed(call, "antecedent"),
        "consequent": _typed(call, "consequent"),
        "count": both,
        "antecedent_count": left,
        "consequent_count": right,
        "support": f"{both} / {total}::DOUBLE",
        "confidence": f"{both} / {left}::DOUBLE",
        "lift": f"{both} * {total} / ({left} * {right})::DOUBLE",
        "leverage": f"({both} * {total} - {left} * {right}) / ({total} * {total})::DOUBLE",
        "conviction": f"if({misses} = 0, 'inf'::DOUBLE, {left} * ({total} - {right}) / ({total} * {misses})::DOUBLE)",
    }
    return _plan(call, _rules, columns)


def _is_own_label(call: Call) -> bool:
    return Shape(call).item.type in {"TINYINT", "SMALLINT", "INTEGER", "BIGINT"}


def _typed(call: Call, labels: str) -> str:
    """SQL for the items behind a column of label lists."""
    if _is_own_label(call):
        return f"answers.{labels}::{Shape(call).item.type}[]"
    return f"list_select((FROM __duckmine_levels), answers.{labels})"


def _least_count(call: Call) -> int | None:
    """The count that replaces `min_support`, if there is one."""
    return call["min_count"] or (1 if call.arguments.get("most_frequent") else None)


def _allowed(shape: Shape, side: str) -> str:
    """SQL for whether an item may be on that side of a rule."""
    listed = shape.call.arguments.get(side)
    if listed is None:
        return "true"
    among = shape.is_among(listed)
    problem = UserError(f"no basket holds an item that {side} lists, such as {listed[0]!r}; check the spelling")
    unknown = refusal(shape.call, problem)
    return f"CASE WHEN (SELECT bool_or({among}) FROM __duckmine_supports) THEN {among} ELSE {unknown} END"


def _plan(call: Call, step: WholeStep, columns: dict[str, str]) -> str:
    call.check_summary(columns)
    shape, count = Shape(call), _least_count(call)
    frequent_items = template(
        "frequent_items",
        frequent=f"lines >= {count}" if count else f"lines / baskets::DOUBLE >= {literal(call['min_support'])}",
        label="item::BIGINT" if _is_own_label(call) else "dense_rank() OVER (ORDER BY item ASC)",
        checked=checked_items(call, shape.is_wide),
        in_antecedent=_allowed(shape, "antecedent"),
        in_consequent=_allowed(shape, "consequent"),
    )
    if call.on_cluster:
        ctes, answers = counts_on_cluster(shape), mined_on_cluster(shape, step, _ITEM_FIELDS)
    else:
        ctes = f"{shape.ctes()}, {shape.item_counts()}"
        context = f"SELECT list(struct_pack({_ITEM_FIELDS}) ORDER BY number ASC) FROM __duckmine_items"
        answers = step.sql(call, shape.coded_lines(), {"lines": "lines"}, context)
    keys, join = shape.group_keys(f"mined.{GROUP}")
    ctes = f"{ctes}, {frequent_items}"
    return template("mined_baskets", ctes=ctes, answers=answers, columns=aliased(columns), keys=keys, key_join=join)


class _FrequentItems:
    """What SQL found out about the items, as arrays by item number, and the baskets that hold them."""

    def __init__(self, call: Call, rows: Rows) -> None:
        listed = rows.context.flatten()
        fields = (np.array(field) for field in listed.flatten()[:5])
        groups, self.lines, self.baskets, self.labels, sides = fields
        self.in_antecedent, self.in_consequent = sides & 1 > 0, sides & 2 > 0
        self.groups = groups.astype(np.int32)
        self.max_size = min(call["max_size"] or len(groups), len(groups))
        if count := _least_count(call):
            self.min_counts = np.full(len(groups), count)
        else:
            # The product can be off by a rounding: 0.07 * 100 > 7, while 7 / 100 == 0.07.
            nearest = np.rint(call["min_support"] * self.baskets).astype(np.int64)
            self.min_counts = nearest + (nearest / self.baskets < call["min_support"])
        if isinstance(rows, RemoteRows):
            self.partitions = partitions_on_cluster(rows, listed.field("key"), self.groups, self.lines, self.min_counts)
        else:
            self.partitions = partitions_of(rows, self.groups, self.lines)

    def lists(self, tree: Tree, nodes: np.ndarray) -> pa.Array:
        from duckmine.kernels.mining.itemset_tree import item_lists

        return lists(*item_lists(tree, nodes, self.labels))

    def counts(self, tree: Tree, nodes: np.ndarray) -> Columns:
        last = tree.items[nodes]
        return {GROUP: self.groups[last], "baskets": self.baskets[last], "count": tree.counts[nodes]}


_COUNTS = {GROUP: "INTEGER", "baskets": "BIGINT", "count": "BIGINT"}


@whole_step({**_COUNTS, "items": "BIGINT[]"})
def _itemsets(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.mining.eclat import KINDS
    from duckmine.kernels.mining.partitioned_itemsets import frequent_itemsets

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
def _rules(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.mining.rules import Criteria, association_rules, counts_for_top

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
