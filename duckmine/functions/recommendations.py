"""Applying association rules to baskets."""

from __future__ import annotations

from duckmine.baskets.recommending import plan_recommending
from duckmine.baskets.shapes import Categorical
from duckmine.declare import AnyColumn, AnyColumns, AnyTable, Call, Count, Source, sql_function


@sql_function(
    example="WITH rules AS (FROM assoc_rules('orders', 'product', basket := 'order_id'))\n"
    "FROM recommend('orders', 'product', 'rules', basket := 'order_id') LIMIT 10"
)
def recommend(
    call: Call,
    source: Source,
    items: AnyColumns,
    rules: AnyTable,
    basket: AnyColumn,
    top: Count = 3,
    categorical: Categorical | None = None,
) -> str:
    """Up to `top` items that each basket lacks: `basket`, `item`, `rank`, `confidence` and `lift`.

    `rules` names a result of `assoc_rules`. An item is scored by the best rule that offers it and whose whole
    antecedent is in the basket, and ranked by confidence, then lift, then its own order. With `by`, rules that
    have the group columns apply only to their group.
    """
    call.check_summary(["basket", "item", "rank", "confidence", "lift"])
    return plan_recommending(call, rules)
