"""Numbers that are text because they have a unit or a currency, such as '1248 CC' and 'Rs1366850'."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from duckmine.plan.misread_text import NUMBER, is_missing_mark, remedy_for_numbers
from duckmine.plan.schema import Column, shown
from duckmine.plan.sql import literal
from duckmine.plan.text_shapes import TextShapes, of_spread_rows
from duckmine.runtime.lazy import np, pa, pc

# Any letters may be a unit, but letters in front are an id's unless they are a known currency.
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₦₱₪฿]|R[sSpM]\.?|kr\.?|USD|EUR|GBP|INR|CHF|JPY|CNY|AUD|CAD|SEK|NOK|DKK|PLN|BRL|AED|PKR"
_UNIT = r"(?:[^\W\d_]|[°€£¥₹₩₽₺$%])(?:[^\W\d_]|[./²³])*[23]?(?: [^\W\d_]+\.?)?"
_AMOUNT = r"-?[0-9][0-9.,]*"
_SPACE = "[ \u00a0]*"
_QUANTITY = re.compile(rf"{_SPACE}({_CURRENCY})?{_SPACE}({_AMOUNT}){_SPACE}({_UNIT})?{_SPACE}")
_ORDINAL = re.compile(r"(st|nd|rd|th)\b", re.IGNORECASE)
_ANY_SPACE = r"\pZ*"
_HAS_A_DIGIT = r"\d"
_LEAST_AMOUNTS = 5  # fewer, as in '36 months' and '60 months', do well as categories
_MOST_READ = 512


class _Unit(NamedTuple):
    before: str
    after: str

    def pattern(self) -> str:
        """It captures the amount, and takes the singular and the plural in any case."""
        before, after = (re.sub(r"[$.]", r"[\g<0>]", each) for each in self)
        parts = [before, f"({_AMOUNT})", f"{after}s?" if len(after) > 1 else after]
        return rf"(?i)^\pZ*{_ANY_SPACE.join(filter(None, parts))}\pZ*$"


def _unit_of(text: str) -> _Unit | None:
    found = _QUANTITY.fullmatch(text)
    if not found or _ORDINAL.match(found[3] or ""):
        return None
    after = (found[3] or "").lower()
    return _Unit(found[1] or "", after.removesuffix("s") if len(after) > 2 else after)


def quantities(column: Column, levels: pa.Array, counts: np.ndarray) -> str | None:
    """If most rows are an amount in one unit: a sentence that says so, and how to convert them.

    `counts` are the rows of each of the distinct texts `levels`.
    """
    unit = _usual_unit(levels, counts) if column.type == "VARCHAR" and len(levels) >= _LEAST_AMOUNTS else None
    if unit is None:
        return None
    shapes = TextShapes(levels)
    has_unit = shapes.match(unit.pattern())
    if np.count_nonzero(has_unit) < _LEAST_AMOUNTS:
        return None
    examples = shapes.examples(has_unit)
    amounts = [found[2] for found in map(_QUANTITY.fullmatch, examples) if found]
    if not amounts or pc.match_substring_regex(pa.array(amounts), NUMBER).false_count:
        return None  # versions, such as '4.0.3 and up'
    text = f"nullif(regexp_extract({column.sql}, {literal(unit.pattern())}, 1), '')"
    problem = f"column {column.name!r} is text but holds numbers with a unit, such as {shown(examples[-1])}"
    remedy = remedy_for_numbers(column, text, amounts)
    others = [other for other in shapes.examples(~has_unit) if not is_missing_mark(other)]
    if not others:
        return f"{problem}; {remedy}"
    other = max(others, key=lambda other: any(map(str.isdigit, other)))
    return f"{problem}, and also {shown(other)}; put such values in that unit, or they become NULL, and {remedy}"


def _usual_unit(levels: pa.Array, counts: np.ndarray) -> _Unit | None:
    """That of over half the rows, going by some that are evenly spread."""
    texts, drawn = of_spread_rows(levels, counts, _MOST_READ)
    if not pc.match_substring_regex(texts, _HAS_A_DIGIT).true_count:
        return None
    rows: Counter[_Unit | None] = Counter()
    for text, count in zip(texts.to_pylist(), drawn, strict=True):
        if not is_missing_mark(text):
            rows[_unit_of(text)] += count
    unit, most = max(rows.items(), key=lambda each: each[1], default=(None, 0))
    return unit if unit and any(unit) and 2 * most > rows.total() else None
