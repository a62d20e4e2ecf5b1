"""What to offer: for a basket from rules, and for a user from history."""

from __future__ import annotations

from duckmine.declare import (
    AnyColumn,
    AnyColumns,
    AnyTable,
    Call,
    Columns,
    Count,
    Like,
    Numbers,
    Source,
    np,
    require_memory,
    sql_function,
    summary_function,
)
from duckmine.recommendations.by_rules import plan_recommending
from duckmine.recommendations.histories import Keys, numbered
from duckmine.recommendations.judging import plan_judging
from duckmine.rules.shapes import Categorical

# A row of results as arrays, as Arrow data, and in DuckDB.
_RESULT_BYTES = 100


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
    """Offers each basket up to `top` items that it lacks, as `basket`, `item`, `rank`, `confidence` and `lift`.

    `rules` names a result of `assoc_rules`. An item is scored by the best rule that offers it and whose whole
    antecedent is in the basket, and ranked by confidence, then lift, then its own order. With `by`, rules that
    have the group columns apply only to their group.
    """
    call.check_summary(["basket", "item", "rank", "confidence", "lift"])
    return plan_recommending(call, rules)


@summary_function(
    returns={"user": Like("user"), "item": Like("item"), "rank": "INTEGER", "score": "DOUBLE", "because": Like("item")},
    example="SELECT * EXCLUDE (score) FROM recommend_for('orders', 'product', 'customer_id', top := 3) LIMIT 9",
)
def recommend_for(
    item: Keys,
    user: Keys,
    seed: int,
    top: Count = 10,
    weight: Numbers | None = None,
    repeats: bool = False,
    time: Numbers | None = None,
    categorical: Categorical | None = None,
) -> Columns:
    """Offers each user `top` items, from all users' histories, as `user`, `item`, `rank`, `score` and `because`.

    Each row of the source says that a user had an item. `weight` names a column of how much, such as a quantity; an
    item whose weights sum to 0 or less counts as had but not liked. The method tunes itself on held-out history:
    each user's latest rows if `time` names a column, and else random ones. `because` is the user's own item that
    counted most. Popular items fill a short list, with a NULL `because`. Items that the user has had are left out,
    unless `repeats := true`.
    """
    from duckmine.kernels.recommendations.blending import recommend
    from duckmine.kernels.recommendations.history import history_of

    users, user_codes = numbered(user)
    items, item_codes = numbered(item)
    top = min(top, len(item_codes))
    require_memory(len(user_codes) * top * _RESULT_BYTES, f"{top:,} items for {len(user_codes):,} users", "lower top")
    history, old_numbers = history_of(users, items, weight, time)
    found = recommend(history, top, repeats, seed)
    item_codes = np.append(item_codes[old_numbers], -1)
    is_offered = found.items >= 0
    rows, places = is_offered.nonzero()
    return {
        "user": user.text(user_codes[rows]),
        "item": item.text(item_codes[found.items[is_offered]]),
        "rank": places + 1,
        "score": found.scores[is_offered].astype(np.float64),
        "because": item.text(item_codes[found.reasons[is_offered]]),
    }


@sql_function(
    example="WITH earlier AS (FROM orders WHERE ordered_on < '2026-10-01'),\n"
    "     later AS (FROM orders WHERE ordered_on >= '2026-10-01'),\n"
    "     offers AS (FROM recommend_for('earlier', 'product', 'customer_id', top := 3))\n"
    "FROM recommendation_metrics('offers', 'later', 'product', 'customer_id', top := 3)"
)
def recommendation_metrics(call: Call, source: Source, actual: AnyTable, item: str, user: str, top: Count = 10) -> str:
    """Measures how well lists foresaw what users took, as `users`, `hit_rate`, `recall`, `ndcg` and `coverage`.

    The source has `user` (or `basket`), `item` and `rank`, and ranks up to `top` count. `item` and `user` name the
    columns of the table `actual`. Each of its users counts equally, and one with no recommendation is a miss.
    `coverage` is the share of its items that are recommended to anyone. With `by`, an `actual` that lacks the group
    columns serves every group.
    """
    return plan_judging(call, actual, item, user, top)
