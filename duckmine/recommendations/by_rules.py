"""The plan and the step of `recommend`."""

from __future__ import annotations

from duckmine.declare.steps import Rows, whole_step
from duckmine.encode.arrow import Columns, one_array
from duckmine.plan.call import Call
from duckmine.plan.matching import (
    BOOLEAN,
    EXACT_NUMBER,
    MOMENT,
    Pair,
    fold,
    fold_sql,
    matches_by_key,
    matches_of_values,
    own_reading,
)
from duckmine.plan.queries import refusal
from duckmine.plan.schema import Column, Table
from duckmine.plan.side_tables import SideTable, with_groups_of_source
from duckmine.plan.source import GROUP
from duckmine.plan.sql import literal, template
from duckmine.rules.checks import checked_against_rules
from duckmine.rules.partitions import partitions_of
from duckmine.rules.shapes import Shape
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_ITEM_TABLES = ("__duckmine_supports", "__duckmine_rule_items")
_SIDE_TABLES = {
    "items": SideTable.of("__duckmine_items", "group_number", "lines", order="number"),
    "offers": SideTable.of("__duckmine_coded_offers", "item", "antecedent", order="offer"),
}


def plan_recommending(call: Call, rules: Table) -> str:
    grouped = bool(call.by) and all(rules.find(key.name) for key in call.by)
    shape = Shape(call, sorted_baskets=True, shared_items=not grouped, false_flags=True)
    pair = Pair(shape.item, _item_of(rules), repr(rules.name))
    key = call.source.group_key(rules) if grouped else "true"
    stored = f"(SELECT {key} AS __duckmine_key, antecedent, consequent, confidence, lift FROM {rules.sql})"
    offers = template(
        "offers",
        rules=with_groups_of_source(call, rules, stored) if grouped else stored,
        rule_group=GROUP if grouped else "0",
        group=shape.group,
        matches=_wide_matches(call, shape, pair) if shape.is_wide else _item_matches(call, pair),
        checked=checked_against_rules(call, shape.is_wide),
        no_antecedent=refusal(call, UserError("a row of rules has an empty antecedent; filter it out")),
    )
    keys, join = shape.group_keys(f"numbers.{GROUP}")
    answers = _recommendations.sql(call, shape.coded_lines("__duckmine_bought"), {"lines": "lines"}, _SIDE_TABLES)
    return template("recommend", ctes=f"{shape.ctes()}, {offers}", answers=answers, keys=keys, key_join=join)


def _item_of(rules: Table) -> Column:
    """A column of the type of the rules' items."""
    remedy = "pass a result of assoc_rules"
    for name in ("confidence", "lift"):
        if not ((column := rules.find(name)) and column.is_number):
            raise UserError(f"rules needs a column {name!r} of numbers; {remedy}")
    antecedent, consequent = (rules.find(name) for name in ("antecedent", "consequent"))
    if not (antecedent and antecedent.element):
        raise UserError(f"rules needs a column 'antecedent' of lists; {remedy}")
    item, offered = antecedent.element, consequent and consequent.element
    if not offered or offered.is_text != item.is_text or own_reading(offered) != own_reading(item):
        raise UserError(f"rules needs a column 'consequent' of {item.short_type} lists; {remedy}")
    return item


def _item_matches(call: Call, pair: Pair) -> str:
    """A query for each item of the baskets, and the rules' item that it stands for: see `matches`."""
    bought, known = (f"SELECT item FROM {name}" for name in _ITEM_TABLES)
    return matches_of_values(call.function, pair, bought, known)


def _wide_matches(call: Call, shape: Shape, pair: Pair) -> str:
    """Matches the items `column=level` and the flag `column`, where only one table may have a column as text."""
    if not pair.known.is_text:
        raise pair.mismatch()
    level = "if(contains(item, '='), item[strpos(item, '=') + 1:], 'true')"
    readings = [f"{BOOLEAN.sql}::INTEGER::VARCHAR", EXACT_NUMBER.sql, f"({MOMENT.sql})::VARCHAR", "{0}"]
    pieces = {
        "name": fold_sql("split_part(item, '=', 1)"),
        "level": fold_sql(level),
        "value": f"coalesce({', '.join(readings).format('level')})",
        "typed": literal([fold(column.name) for column in call["items"] if not column.is_text]) + "::VARCHAR[]",
    }
    bought, known = (
        template("wide_item_keys", items=name, is_known=name == _ITEM_TABLES[1], **pieces) for name in _ITEM_TABLES
    )
    return matches_by_key(call.function, pair, bought, known)


@whole_step({"number": "BIGINT", "offer": "BIGINT", "rank": "INTEGER"})
def _recommendations(call: Call, rows: Rows) -> Columns:
    from duckmine.kernels.recommendations.offers import Offers, best_offers

    groups, lines = rows.tables["items"].columns
    offered, needs = map(one_array, rows.tables["offers"].columns)
    offers = Offers(np.array(offered, np.int32), np.array(needs.offsets, np.int64), np.array(needs.values, np.int32))
    partitions = partitions_of(rows, np.array(groups, np.int32), np.array(lines))
    numbers, chosen, ranks = np.hstack(partitions.baskets.map(best_offers, offers, call["top"]))
    return {"number": numbers, "offer": chosen, "rank": ranks}
