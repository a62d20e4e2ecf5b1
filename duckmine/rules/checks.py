"""Refuses items that are not what they seem: whole baskets in one text, items by position, or two spellings of one."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from duckmine.declare.steps import Rows, whole_step
from duckmine.encode.arrow import Columns
from duckmine.encode.categories import AS_IT_IS, refuse_two_spellings
from duckmine.plan.call import Call
from duckmine.plan.schema import Column, shown
from duckmine.plan.side_tables import SideTable
from duckmine.plan.sql import error_with, literal, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import pa

_SEPARATORS = {",": ",", ";": ";", "|": r"\|", "\t": r"\t", " ": " "}
_LEAST_SHARED_ITEMS = 6  # a survey's questions share fewer answers


def how_to_split(call: Call, column: Column, separator: str = ",") -> str:
    pattern = literal(rf"\s*{_SEPARATORS[separator]}\s*")
    if call.source.is_csv and len(call.source.columns) == 1:  # the first line is a basket too, and no header
        lines = f"read_csv({literal(call.source.name)}, header = false, delim = '', names = ['line'])"
        items = f"list_filter(regexp_split_to_array(trim(line), {pattern}), lambda item: item <> '')"
        return f"split it with SELECT {items} AS items FROM {lines}"
    return f"split it with SELECT regexp_split_to_array(trim({column.sql}), {pattern}) AS items"


def how_to_cast(column: Column) -> str:
    return f"cast it with SELECT {column.sql}::VARCHAR[] AS items"


def _item_columns(call: Call) -> list[Column]:
    return call.arguments.get("items") or [call["item"]]


def _suspects(call: Call) -> list[Column]:
    listed = call["categorical"] or []
    return [column for column in _item_columns(call) if (column.element or column).is_text and column not in listed]


def checked_items(call: Call, is_wide: bool) -> str:
    """SQL that is true, unless it refuses the items in the CTE `__duckmine_supports`."""
    if not _suspects(call):
        return "true"
    counts = "(SELECT item::VARCHAR AS item, sum(lines)::BIGINT AS lines FROM __duckmine_supports GROUP BY ALL)"
    totals = f"(SELECT sum(baskets)::BIGINT AS baskets, {is_wide} AS is_wide FROM __duckmine_totals)"
    tables = {"totals": SideTable.of(totals, "baskets", "is_wide")}
    return f"(SELECT count(*) = 0 FROM ({_check_items.sql(call, counts, {'item': 'item', 'lines': 'lines'}, tables)}))"


def checked_against_rules(call: Call, is_wide: bool) -> str:
    """SQL that is true, unless an item that the rules lack holds several of theirs, or a wide item's level is one."""
    if not (suspects := _suspects(call)):
        return "true"
    problem = (
        f"column {suspects[0].name!r} has the rules' items in another shape, as in '\0'; "
        f"make each basket a list of its items, {AS_IT_IS}"
    )
    return template(
        "hidden_items",
        names=literal([column.name for column in call["items"]] if is_wide else []),
        equals="=" * is_wide,
        least=1 if is_wide else 2,
        refusal=error_with(call.function, UserError(problem), "item"),
    )


@whole_step({"refused": "BOOLEAN"})
def _check_items(call: Call, rows: Rows) -> Columns:
    table, suspects = rows.table().sort_by("item"), _suspects(call)
    (totals,) = rows.tables["totals"].to_pylist()
    lines = dict(zip(table["item"].to_pylist(), table["lines"].to_pylist(), strict=True))
    lines_by_column = _by_column(suspects, lines) if totals["is_wide"] else {suspects[0]: lines}
    if len(_item_columns(call)) == 1 and sum(lines.values()) <= totals["baskets"]:
        _refuse_unsplit(call, suspects[0], lines_by_column[suspects[0]])
    if totals["is_wide"]:
        _refuse_positions(call, lines_by_column)
    for column, own in lines_by_column.items():
        refuse_two_spellings(column, pa.array(list(own), pa.string()))
    return {"refused": []}


def _by_column(columns: list[Column], lines: dict[str, int]) -> dict[Column, dict[str, int]]:
    """Sorts items such as `region=north` into each column's levels. A name may hold '=' too."""
    named, found = {column.name: column for column in columns}, defaultdict[Column, dict[str, int]](dict)
    for item, count in lines.items():
        for mark in re.finditer("=", item):
            if column := named.get(item[: mark.start()]):
                found[column][item[mark.end() :]] = count
    return found


def _refuse_unsplit(call: Call, column: Column, lines: dict[str, int]) -> None:
    """Refuses baskets of one item each that look like lists left as text.

    Spaces alone are a sign only where the column can give no result.
    """
    is_useless = call.function == "assoc_rules" and call["basket"] is None
    if all(text.startswith("[") and text.endswith("]") for text in lines) and lines:
        raise UserError(
            f"column {column.name!r} holds lists as text, such as {shown(min(lines))}; {how_to_cast(column)}"
        )
    for separator in _SEPARATORS:
        holders = [text for text in lines if separator in text.strip()]
        are_most = sum(lines[text] for text in holders) > sum(lines.values()) / 4
        are_numbers = all(re.fullmatch(r"[\d ]+", text) for text in holders)
        if holders and (is_useless or (are_most and (separator != " " or are_numbers))):
            raise UserError(
                f"column {column.name!r} has several items in one text, such as {shown(holders[0])}; "
                f"{how_to_split(call, column, separator)}, {AS_IT_IS}"
            )


def _refuse_positions(call: Call, lines: dict[Column, dict[str, int]]) -> None:
    """Baskets that were saved one to a line fill their first columns most, and have the same items in all."""
    columns = [column for column in call["items"] if lines.get(column)]
    filled = [sum(lines[column].values()) for column in columns]
    is_ragged = len(columns) > 2 and filled == sorted(filled, reverse=True) and filled[-1] < filled[0] / 2
    shared = [item for item, count in Counter(item for own in lines.values() for item in own).items() if count > 1]
    if is_ragged and len(shared) >= _LEAST_SHARED_ITEMS:
        names = ", ".join(column.sql for column in columns[:2])
        raise UserError(
            f"column {columns[0].name!r} and those beside it hold items by position, such as {shown(shared[0])}; make "
            f"them one list with SELECT [{names}, ...] AS items, or list them in categorical to take them as they are"
        )
