"""Frequent itemsets and association rules."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from duckmine.declare import (
    AnyColumn,
    AnyColumns,
    Call,
    Count,
    Kind,
    NonNegative,
    Number,
    Share,
    Source,
    sql_function,
    wrong,
)
from duckmine.rules.mining import items_behind, mine_itemsets, mine_rules, plan_mining
from duckmine.rules.shapes import Categorical


class _Items(Kind):
    def check(self, name: str, value: Any, call: Call) -> list[Any]:
        if value == []:
            raise wrong(name, "an item or a list of at least one", value)
        return value if isinstance(value, list) else [value]


Items = Annotated[list[Any], _Items()]
Support = Annotated[
    float, Number("a share above 0 and up to 1 (for a number of baskets, use min_count)", lambda share: 0 < share <= 1)
]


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
    """Finds the sets of items that are often in one basket, as `items` (a sorted list), `size`, `count` and `support`.

    The argument `items` is a column of items beside a `basket` column, or one column of lists, or a list of columns. In
    a list of columns, a boolean or 0/1 column is an item by its name, such as `member`. A column that is text or listed
    in `categorical` gives items such as `class=first`.

    An itemset must be in the share `min_support` of the baskets, or else in `min_count` of them. `kind := 'closed'`
    keeps an itemset only if adding any item would lower its count. `'maximal'` keeps it only if it is part of no larger
    frequent one. More than `max_results` rows is an error.
    """
    columns = {
        "items": items_behind(call, "items"),
        "size": "len(answers.items)::INTEGER",
        "count": "answers.count",
        "support": "answers.count / answers.baskets::DOUBLE",
    }
    return plan_mining(call, mine_itemsets, columns)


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
    """Finds rules that say: baskets with the `antecedent` tend to hold the `consequent`, both sorted lists of items.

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
        "antecedent": items_behind(call, "antecedent"),
        "consequent": items_behind(call, "consequent"),
        "count": both,
        "antecedent_count": left,
        "consequent_count": right,
        "support": f"{both} / {total}::DOUBLE",
        "confidence": f"{both} / {left}::DOUBLE",
        "lift": f"{both} * {total} / ({left} * {right})::DOUBLE",
        "leverage": f"({both} * {total} - {left} * {right}) / ({total} * {total})::DOUBLE",
        "conviction": f"if({misses} = 0, 'inf'::DOUBLE, {left} * ({total} - {right}) / ({total} * {misses})::DOUBLE)",
    }
    return plan_mining(call, mine_rules, columns)
