"""Axes for SQL types. Dates arrive as days, and times, timestamps and intervals as seconds."""

import re
from datetime import UTC
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axis import Axis

from duckmine.plan.call import Call
from duckmine.plan.schema import Column
from duckmine.plots.style import label
from duckmine.runtime.lazy import np, pa

_SECONDS_IN_A_DAY = 86400


def _is_moment(column: Column) -> bool:
    return column.is_temporal and column.type != "INTERVAL"


def position(column: Column, values: Any) -> Any:
    """The column's values in matplotlib's units."""
    if not _is_moment(column):
        return values
    return values / (1 if column.type == "DATE" else _SECONDS_IN_A_DAY) + dates.date2num(np.datetime64("1970-01-01"))


def axis_title(column: Column) -> str:
    unit = {"INTERVAL": " (seconds)", "TIMESTAMP WITH TIME ZONE": " (UTC)"}.get(column.type, "")
    return label(column.name) + unit


def statistic_title(call: Call, marks: pa.Table) -> str:
    """What a bar or a cell measures. It names the statistic where one of them stands for several rows."""
    if not call["value"]:
        return "rows"
    name = label(call["value"].name)
    return f"{call['statistic']} of {name}" if marks["n"].to_numpy().max() > 1 else name


class _Thousands(ticker.ScalarFormatter):
    """Separates thousands on an axis that reaches 10,000, which one of years does not. Round millions are short."""

    _is_short = False

    def get_offset(self) -> str:
        return "" if self._is_short else super().get_offset()

    def format_ticks(self, values: Any) -> list[str]:
        texts = super().format_ticks(values)
        sizes = np.abs(values)
        self._is_short = 1e6 <= sizes.max(initial=0) < 1e15 and not (sizes % 1e5).any()
        if self._is_short:
            return [self.fix_minus(_short(value + 0.0)) for value in values]
        if not any(re.match(r"\D?\d{5}", text) for text in texts):
            return texts
        return [re.sub(r"\d+", lambda whole: f"{int(whole[0]):,}", text, count=1) for text in texts]


def set_amount_ticks(axis: Axis, amounts: np.ndarray) -> None:
    """Mark an axis of counts or totals, at whole numbers if they are all whole."""
    is_whole = not (amounts % 1).any()
    axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1))
    axis.set_major_formatter(_Thousands())


def set_logarithmic_ticks(axis: Axis) -> None:
    """Mark an axis of base-10 logarithms with the numbers that they stand for."""
    low, high = axis.get_view_interval()
    room = min(max(axis.get_tick_space() * 2 // 3, 3), 10)
    if high - low < 1:
        round_numbers = ticker.MaxNLocator(min(room, 6), steps=[1, 2, 5, 10]).tick_values(10**low, 10**high)
        ticks = np.log10([number for number in round_numbers if number > 0])
    elif 3 * (high - low) <= max(room, 5):
        ticks = np.add.outer(np.arange(np.floor(low), high), np.log10([1, 2, 5])).ravel()
    else:
        ticks = np.asarray(ticker.MaxNLocator(room, integer=True, min_n_ticks=1).tick_values(low, high))
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    axis.set_ticks(ticks, [_short(float(f"{10**tick:.12g}")) for tick in ticks])


def _short(number: float) -> str:
    for unit, letter in ((1e6, "M"), (1e9, "B"), (1e12, "T")):
        if unit <= abs(number) < 1000 * unit:
            return f"{number / unit:.12g}{letter}"
    return f"{number:,.12g}"


def set_ticks(axis: Axis, column: Column) -> None:
    """Mark the axis as suits the column's type, once the data is drawn."""
    axis.set_major_formatter(_Thousands())
    if column.is_boolean:
        axis.set_ticks([0, 1], ["false", "true"])
    elif column.is_integer:
        axis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    elif _is_moment(column):
        _set_date_ticks(axis, column)


def _set_date_ticks(axis: Any, column: Column) -> None:
    # The view is widened until its ticks are no finer than the type, and kept within matplotlib's years.
    first, last = dates.date2num(np.array(["0001-01-01", "9999-12-31T23:59"], "datetime64[s]"))
    least = 3.5 if column.type == "DATE" else (0.02 if column.type.startswith("TIMESTAMP") else 4) / _SECONDS_IN_A_DAY
    low, high = axis.get_view_interval()
    padding = max(least - (high - low), 0) / 2
    axis.axes.set(**{f"{axis.axis_name}lim": (max(low - padding, first), min(high + padding, last))})
    locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    if column.type.startswith(("DATE", "TIMESTAMP")):
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, UTC))
    else:
        axis.set_major_formatter(dates.DateFormatter("%H:%M" if high - low > 0.005 else "%H:%M:%S", UTC))
