"""Applying association rules to baskets."""

from __future__ import annotations

from duckmine.core.arrow import Columns
from duckmine.core.call import Call
from duckmine.core.collecting import whole_step
from duckmine.core.groups import GROUP
from duckmine.core.kinds import AnyColumn, AnyColumns, Count, Source
from duckmine.core.queries import refusal
from duckmine.core.rows import Rows
from duckmine.core.schema import Column, Table
from duckmine.core.shapes import sql_function
from duckmine.core.sql import template
from duckmine.functions.basket_partitions import partitions_of
from duckmine.functions.basket_shapes import Categorical, Shape
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_CONTEXT = """
    SELECT {
        items: (SELECT list({group_number: group_number, lines: lines} ORDER BY number ASC) FROM __duckmine_items),
        offers: (SELECT list({item: item, needs: antecedent} ORDER BY offer ASC) FROM __duckmine_coded_offers)
    }"""


@sql_function(
    example="WITH rules AS (FROM assoc_rules('orders', 'product', basket := 'order_id'))\n"
    "FROM recommend('orders', 'product', 'rules', basket := 'order_id') LIMIT 10"
)
def recommend(
    call: Call,
    source: Source,
    items: AnyColumns,
    rules: Source,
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
    grouped = bool(call.by) and all(rules.find(key.name) and rules.counterpart(key, "by") for key in call.by)
    shape = Shape(call, sorted_baskets=True, shared_items=not grouped)
    _check_rules(rules, shape.item)
    relation = f"{rules.sql} rules"
    if grouped:
        relation += f" JOIN __duckmine_groups keys ON {call.same_group('rules', 'keys')}"
    offers = template(
        "offers",
        rules=relation,
        rule_group=f"keys.{GROUP}" if grouped else "0",
        group=shape.group,
        no_antecedent=refusal(call, UserError("a row of rules has an empty antecedent; filter it out")),
    )
    keys, join = shape.group_keys(f"numbers.{GROUP}")
    answers = _recommendations.sql(call, shape.coded_lines(), {"lines": "lines"}, _CONTEXT)
    return template("recommend", ctes=f"{shape.ctes()}, {offers}", answers=answers, keys=keys, key_join=join)


def _check_rules(rules: Table, item: Column) -> None:
    remedy = "pass a result of assoc_rules on the same kind of items"
    for name in ("antecedent", "consequent"):
        held = column.element if (column := rules.find(name)) else None
        if not held or not (
            held.type == item.type or (held.is_text and item.is_text) or (held.is_number and item.is_number)
        ):
            raise UserError(f"rules needs a column {name!r} of {item.type[:60]} lists; {remedy}")
    for name in ("confidence", "lift"):
        if not ((column := rules.find(name)) and column.is_number):
            raise UserError(f"rules needs a column {name!r} of numbers; {remedy}")


@whole_step({"number": "BIGINT", "offer": "BIGINT", "rank": "INTEGER"})
def _recommendations(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.mining.recommend import Offers, best_offers

    (groups, lines), (offered, needs) = (listed.flatten().flatten() for listed in rows.context.flatten())
    offers = Offers(np.array(offered, np.int32), np.array(needs.offsets, np.int64), np.array(needs.values, np.int32))
    partitions = partitions_of(rows, np.array(groups, np.int32), np.array(lines))
    numbers, chosen, ranks = np.hstack(partitions.map(best_offers, offers, call["top"]))
    return {"number": numbers, "offer": chosen, "rank": ranks}
