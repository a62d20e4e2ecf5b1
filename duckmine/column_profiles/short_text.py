"""A column's values as short text."""

from __future__ import annotations

import math
from typing import Any

from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np

_MOST_LETTERS = 24
_DIGITS = 7
_DAY = 86_400


def short_text(column: Column, value: Any) -> str:
    """Of a text, or of the key of a number, boolean or time. A blank is in quotes, and a zoned time in UTC."""
    if isinstance(value, str):
        if not value.strip():
            return repr(value[:_MOST_LETTERS])
        line = " ".join(value[: _MOST_LETTERS + 1].splitlines())
        return line if len(value) <= _MOST_LETTERS else line[: _MOST_LETTERS - 1] + "…"
    if not math.isfinite(value):
        return "infinity" if value > 0 else "-infinity"
    if column.is_boolean:
        return "true" if value else "false"
    if column.is_moment:
        return _moment(value * _DAY if column.type == "DATE" else value)
    if column.is_temporal:
        return _duration(value)
    if isinstance(value, int) or 10**_DIGITS <= abs(value) < 1e16:
        return str(round(value))
    return f"{value:.{_DIGITS}g}"


def median_text(column: Column, middle: list[Any]) -> str:
    """Of the two middle values. Only plain numbers have a value halfway between them."""
    low, high = middle
    is_between = column.is_number and low != high and max(-low, high) < 2**53
    return short_text(column, (low + high) / 2 if is_between else low)


def _moment(seconds: float) -> str:
    return str(np.datetime64(math.floor(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _duration(seconds: float) -> str:
    days, rest = divmod(round(abs(seconds)), _DAY)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    text = f"{days} day{'s' * (days > 1)} {clock}".removesuffix(" 00:00:00") if days else clock
    return "-" * (seconds < 0) + text
