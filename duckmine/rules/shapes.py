"""The SQL that reads long, list and wide baskets as lines of a basket and an item."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Annotated, Any

from duckmine.plan.call import Call
from duckmine.plan.kinds import ColumnNames
from duckmine.plan.queries import refusal, uncollated
from duckmine.plan.schema import Column
from duckmine.plan.source import GROUP
from duckmine.plan.sql import literal, template
from duckmine.rules.checks import how_to_cast, how_to_split
from duckmine.rules.partitions import lines_within
from duckmine.runtime.errors import UserError, infinite


class _CodedColumns(ColumnNames):
    """`categorical` says how to read some of the items, and does not take them out of `['*']`."""

    def named_columns(self, value: Any) -> list[str]:
        return []


Categorical = Annotated[list[Column], _CodedColumns()]


def present(call: Call, value: str, column: Column) -> str:
    """The value, with NaN as NULL."""
    if not column.is_float:
        return value
    return (
        f"CASE WHEN isinf({value}) THEN {refusal(call, infinite(column.name))} WHEN NOT isnan({value}) THEN {value} END"
    )


def items_in(column: Column) -> str:
    """SQL for the column's item, or for each of its list's. An empty list gives one NULL."""
    if not column.element:
        return column.sql
    held = f"{column.sql}::{column.element.type}[]"
    return f"unnest(coalesce(nullif({held}, []), CASE WHEN {held} IS NOT NULL THEN [NULL] END))"


@dataclass(frozen=True)
class Shape:
    """How a call's source holds its baskets. With `sorted_baskets`, their numbers follow their order.

    With `shared_items`, the groups have their own baskets, but all items are in group 0. With `false_flags`, a
    flag that is not set gives the item `column=false`.
    """

    call: Call
    sorted_baskets: bool = False
    shared_items: bool = False
    false_flags: bool = False

    @property
    def is_wide(self) -> bool:
        first, *others = self.call["items"]
        return bool(others) or not (self.call["basket"] or first.element)

    @property
    def item(self) -> Column:
        """A column of the items' type."""
        first = self.call["items"][0]
        return Column(first.name, "VARCHAR") if self.is_wide else first.element or first

    @property
    def group(self) -> str:
        """The group of a line's item."""
        return GROUP if self.call.by and not self.shared_items else "0"

    @property
    def group_column(self) -> str:
        return f"{GROUP}, " if self.call.by else ""

    @property
    def _own_number(self) -> str:
        """A basket that is a small integer stands for itself, which saves most of a join."""
        basket = self.call["basket"]
        stands_for_itself = not self.sorted_baskets and (basket is None or basket.is_integer)
        return "try_cast(basket AS INTEGER)" if stands_for_itself else "NULL::INTEGER"

    def ctes(self) -> str:
        """Gives the CTEs `__duckmine_lines` and `__duckmine_numbers`, behind any `__duckmine_groups`."""
        scan = self.call.source.kept()
        return f"{scan.ctes},\n{self.lines_of(scan.relation, 'row_number() OVER ()')}"

    def lines_of(self, relation: str, row_number: str) -> str:
        """Gives the CTEs of `ctes` over another relation. Under `by`, the relation has `GROUP`."""
        call, basket = self.call, self.call["basket"]
        return template(
            "basket_lines",
            relation=relation,
            group_column=self.group_column,
            basket=basket.sql if basket else row_number,
            checked_basket=present(call, "basket", basket) if basket else "basket",
            item=self._items_of_row(),
            checked_item=present(call, "item", self.item),
            own_number=self._own_number,
            order="ORDER BY " + f"{GROUP} ASC, " * bool(call.by) + "basket ASC" if self.sorted_baskets else "",
        )

    def item_counts(self) -> str:
        """The CTEs `__duckmine_supports` and `__duckmine_totals`."""
        return template("item_counts", group=self.group, own_number=self._own_number)

    def coded_lines(self, items: str = "__duckmine_items") -> str:
        """A relation of the list column `lines`, for the numbered items in that CTE."""
        most = lines_within(self.call.settings["memory_limit"] or 2**63)
        few = f"(SELECT sum(lines) <= {most} FROM __duckmine_items)"
        return template(
            "basket_line_lists", if_few=self._coded_if(few, items), if_many=self._coded_if(f"NOT {few}", items)
        )

    def _coded_if(self, taken: str, items: str) -> str:
        number = f"coalesce(number, {self._own_number})"
        numbers = f"LEFT JOIN (FROM __duckmine_numbers WHERE {taken}) USING ({self.group_column}basket)"
        basket = self.call["basket"]
        if not self.sorted_baskets and (basket is None or basket.type == "INTEGER"):
            number, numbers = "basket", ""
        pieces = {"number": number, "numbers": numbers, "group": self.group, "group_column": self.group_column}
        return template("basket_coded_lines", taken=taken, items=items, **pieces)

    def group_keys(self, number: str) -> tuple[str, str]:
        """The start of a select list and a join, which put the group columns before rows of that group number."""
        if not self.call.by:
            return "", ""
        return f"keys.* EXCLUDE ({GROUP}), ", f"JOIN __duckmine_groups keys ON keys.{GROUP} = {number}"

    def is_among(self, items: list[Any]) -> str:
        """SQL for whether `item` is one of the values of an argument."""
        if self.is_wide:
            items = [self._as_declared(str(item)) for item in items]
        values = f"try_cast({literal(json.dumps(items))}::JSON AS {self.item.type}[])"
        return f"list_contains({values}, item)"

    def _as_declared(self, item: str) -> str:
        """A wide item with its column's name in the source's own letter case."""
        name, equals, level = item.partition("=")
        column = self.call.source.find(name)
        return column.name + equals + level if column else item

    def _items_of_row(self) -> str:
        columns = self.call["items"]
        if self.is_wide:
            if isinstance(self.call.values["items"], str) and self.call.values["items"] != "*":
                raise UserError(
                    f"column {columns[0].name!r} in items holds one item a row; "
                    "name the column that tells baskets apart, as in basket := 'order_id', or if each row is a "
                    f"basket, {how_to_split(self.call, columns[0])} (with its own separator in place of the comma), "
                    f"or if it is a list in brackets, {how_to_cast(columns[0])}"
                )
            items = ", ".join(uncollated(self.call, self._wide_item(column)) for column in columns)
            return f"unnest(list_append(list_filter([{items}], lambda item: item IS NOT NULL), NULL))"
        return items_in(columns[0])

    def _wide_item(self, column: Column) -> str:
        value = present(self.call, column.sql, column)
        if column.is_text or column in (self.call["categorical"] or []):
            return f"{literal(column.name + '=')} || ({value})::VARCHAR"
        remedy = "list it in categorical, cut it into ranges, or leave it out with exclude"
        if not (column.is_boolean or column.is_number):
            raise UserError(f"column {column.name!r} in items is {column.short_type}, not a flag or text; {remedy}")
        problem = UserError(f"column {column.name!r} in items holds numbers other than 0 and 1; {remedy}")
        not_a_flag = refusal(self.call, problem)
        number = f"({value})::DOUBLE"
        unset = literal(f"{column.name}=false" if self.false_flags else None)
        flag = f"WHEN {number} = 1 THEN {literal(column.name)} WHEN {number} = 0 THEN {unset}"
        return f"CASE {flag} WHEN {number} IS NOT NULL THEN {not_a_flag} END"
