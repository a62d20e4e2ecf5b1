"""Axes for SQL types. Dates arrive as days, and times, timestamps and intervals as seconds."""

from datetime import UTC
from typing import Any

from matplotlib import dates, ticker
from matplotlib.axis import Axis

from duckmine.drawing.style import label
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np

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


def set_ticks(axis: Axis, column: Column) -> None:
    """Mark the axis as suits the column's type, once the data is drawn."""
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
