"""A result's values as text for a reader: few digits, separated thousands, and lists and structs in plain words."""

import math
import re
import statistics
from decimal import Decimal
from typing import Any

from duckmine.plan.schema import Column, struct_fields, type_members
from duckmine.plan.sql import struct_type

MISSING = "–"
EMPTY = "none"
_SHOWN_ITEMS = 20
_DIGITS = 3
_MOST_KEPT_DECIMALS = 4

# A column holds labels, not amounts, if its name ends in one of these words, or starts with "id".
_LABEL_NAME = re.compile(
    r"^id | id |(?<!per )(?<!by )\b("
    r"\w*(?<!pa)(?<!\bb)(?<!val)ids?|key|\w*code|no|nr|number|zip|sku|phone|date|"
    r"account|basket|customer|invoice|item|neighbor|node|order|parent|product|report|user|"
    r"antecedent|consequent|itemset"
    r")$"
)
_YEAR_NAME = re.compile(r"(?<!per )\b(year|yr)\b")
_SENTENCE = re.compile(r"[A-Z]\S*( \S*){3,}[.!?]")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _members(column: Column) -> list[Column]:
    """A list's element, a map's key and value, or a struct's fields."""
    if column.element:
        return [column.element]
    if column.type.startswith("MAP("):
        key, value = type_members(column.type)
        return [Column("key", key), Column("value", value)]
    return list(struct_fields(column.type)) if column.type.startswith("STRUCT(") else []


def text_type(column: Column) -> str:
    """The type of the same shape with text at its leaves, so that DuckDB writes dates and all its other types."""
    members = {member.name: text_type(member) for member in _members(column)}
    if column.element:
        return f"{members[column.name]}[]"
    if column.type.startswith("MAP("):
        return f"MAP({members['key']}, {members['value']})"
    return struct_type(members) if members else "VARCHAR"


def written(column: Column, values: list[Any], is_inside: bool = False) -> list[str | None]:
    """Each of a column's values, given in its `text_type`. Numbers are written alike down the column."""
    present = [value for value in values if value is not None]
    if column.is_number:
        texts = _numbers(column, list(map(Decimal, present)))
    elif column.element or column.type.startswith("MAP("):
        texts = _lists(column, present, is_inside)
    elif fields := _members(column):
        columns = [_items(field, [value[field.name] for value in present]) for field in fields]
        names = [field.name for field in fields]
        texts = [", ".join(map("{}: {}".format, names, row)) for row in zip(*columns, strict=True)]
    else:
        needs_quotes = is_inside and not _are_sentences(present)
        texts = [f"“{text}”" if needs_quotes and (", " in text or not text) else text for text in present]
    remaining = iter(texts)
    return [None if value is None else next(remaining) for value in values]


def _are_sentences(values: list[Any]) -> bool:
    return all(isinstance(value, str) and _SENTENCE.fullmatch(value) for value in values)


def _items(column: Column, values: list[Any], bracketed: bool = True) -> list[str]:
    """The values inside a list, map or struct. Brackets keep those together that have parts of their own."""
    form = "({})" if bracketed and _members(column) else "{}"
    return [MISSING if text is None else form.format(text) for text in written(column, values, is_inside=True)]


def _lists(column: Column, lists: list[list], is_inside: bool) -> list[str]:
    """A cell's own list of structs, lists or sentences has a line for each."""
    shown = [item for items in lists for item in items[:_SHOWN_ITEMS]]
    has_lines = bool(column.element and (_members(column.element) or _are_sentences(shown))) and not is_inside
    if column.element:
        texts = iter(_items(column.element, shown, bracketed=not has_lines))
    else:
        keys, values = (_items(member, [pair[side] for pair in shown]) for side, member in enumerate(_members(column)))
        texts = map("{}: {}".format, keys, values)
    joined = []
    for items in lists:
        own = [next(texts) for _ in items[:_SHOWN_ITEMS]]
        if len(items) > _SHOWN_ITEMS:
            own.append(f"and {len(items) - _SHOWN_ITEMS:,} more")
        joined.append(("\n" if has_lines else ", ").join(own) or EMPTY)
    return joined


def _is_label(column: Column, numbers: list[Decimal]) -> bool:
    """Whether the numbers are ids or years, going by the column's name and their size."""
    name = " ".join(_WORD.findall(column.name)).lower()
    if any(number != number.to_integral_value() or number > 1e40 for number in numbers):
        return False
    if _YEAR_NAME.search(name):
        return all(number < 10_000 for number in numbers) or name.endswith("month")
    are_like_years = len(set(numbers)) > 1 and all(1900 <= number <= 2100 for number in numbers)
    return bool(_LABEL_NAME.search(name)) or are_like_years


def _numbers(column: Column, numbers: list[Decimal]) -> list[str]:
    finite = [number for number in numbers if number.is_finite()]
    if _is_label(column, finite):
        layout = ".0f"
    elif column.is_integer:
        layout = ","
    elif (decimals := _shared_decimals(column, list(map(float, finite)))) is not None:
        layout = f"z,.{decimals}f"
    else:
        return [_alone(float(number)) for number in numbers]
    return [format(number, layout) if number.is_finite() else _alone(float(number)) for number in numbers]


def _decimals_for(size: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(size)), 0)


def _shared_decimals(column: Column, numbers: list[float]) -> int | None:
    """How many decimals suit all the numbers; None if they differ too much in size."""
    if column.type.startswith("DECIMAL") and (scale := int(type_members(column.type)[1])) <= _MOST_KEPT_DECIMALS:
        return scale
    sizes = [abs(number) for number in numbers if number]
    if not sizes:
        return 0
    spread = max(numbers) - min(numbers)
    if max(sizes) >= 1e15:
        return None
    if min(sizes) >= 1e5 and not 0 < spread < 10:
        return 0
    for decimals in range(_MOST_KEPT_DECIMALS + 1):  # prices, and numbers that the query has rounded, stay as they are
        if all(math.isclose(size, round(size, decimals), rel_tol=1e-14) for size in sizes):
            return decimals
    if min(sizes) < max(1e-4, max(sizes) / 1000):
        return None
    decimals = max(_decimals_for(statistics.median(sizes), _DIGITS), _decimals_for(min(sizes), 2))
    # Numbers that lie close together, as latitudes do, need the digits in which they differ.
    return max(decimals, _decimals_for(spread, 2)) if spread > 1e-6 * max(sizes) else decimals


def _alone(number: float) -> str:
    if not (number == 0 or 1e-4 <= abs(number) < 1e15):
        return f"{number:.{_DIGITS}g}"
    return f"{number:z,.{0 if number.is_integer() else _decimals_for(abs(number), _DIGITS)}f}"
