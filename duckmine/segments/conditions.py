"""Features as bins for the search for segments, and conditions on those bins in words and in SQL."""

from __future__ import annotations

import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from duckmine.encode.times import DAY, SECOND, has_zone
from duckmine.plan.schema import Column
from duckmine.plan.sql import literal
from duckmine.runtime.lazy import np, pa

if TYPE_CHECKING:
    from duckmine.kernels.segments.histograms import BinnedFeature

# Whole numbers with up to this many values are tried one by one too.
_FEW_VALUES = 12


@dataclass
class BinnedColumn:
    """Bin 0 is for missing values. The others are a category's `levels`, or a number's `bounds` between its `cuts`."""

    column: Column
    feature: BinnedFeature
    levels: pa.Array | None
    bounds: np.ndarray
    cuts: np.ndarray

    def worded(self, kind: int, bin: int) -> tuple[str, str]:
        """The condition for people, and as SQL."""
        from duckmine.kernels.segments.histograms import EQUAL, UP_TO

        column = self.column
        if bin == 0:
            return f"{column.name} is missing", f"{column.nan_as_null()} IS NULL"
        if self.levels is not None:
            level = self.levels[bin - 1].as_py()
            is_bare = column.is_integer or column.is_boolean
            return f"{column.name}={level}", f"{self._exactly(level)} = {level if is_bare else literal(level)}"
        if kind == EQUAL:
            relation, cut = "=", self.bounds[bin - 1]
        else:
            relation, cut = ("<", self.cuts[bin - 1]) if kind == UP_TO else (">=", self.cuts[bin - 2])
        text, value = _written(column, float(cut))
        # In DuckDB, NaN is above every number.
        may_be_nan = column.is_float and relation == ">=" and self.feature.allowed[0, EQUAL]
        compared = column.nan_as_null() if may_be_nan else _compared(column)
        return f"{column.name}{relation}{text}", f"{compared} {relation} {value}"

    def _exactly(self, level: str) -> str:
        """SQL for the column, in which no other level equals that one."""
        if self.column.type in ("INTERVAL", "TIME WITH TIME ZONE"):  # 30 days equal a month
            return f"{self.column.sql}::VARCHAR"
        may_be_collated = self.column.type == "VARCHAR" and self._spellings[_bare_letters(level)] > 1
        return f"{self.column.sql} COLLATE C" if may_be_collated else self.column.sql

    @cached_property
    def _spellings(self) -> Counter[str]:
        return Counter(map(_bare_letters, self.levels.to_pylist() if self.levels else ()))


def _bare_letters(text: str) -> str:
    """Texts that a column's own collation takes as equal have the same."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _has_a_clock(column: Column) -> bool:
    return column.is_moment or column.type == "TIME"


def _compared(column: Column) -> str:
    """An interval is cut by its seconds."""
    return column.as_double() if column.is_temporal and not _has_a_clock(column) else column.sql


def _microseconds_in_a_unit(column: Column) -> int:
    return DAY if column.type == "DATE" else SECOND


def _written(column: Column, number: float) -> tuple[str, str]:
    """As text, and as an SQL literal."""
    if column.is_boolean:
        return literal(bool(number)), literal(bool(number))
    if not _has_a_clock(column):
        text = repr(number + 0.0).removesuffix(".0")
        return text, text
    moment = np.datetime64(round(min(max(number * _microseconds_in_a_unit(column), -9e18), 9e18)), "us")
    day, clock = str(moment).split("T")
    clock = clock.removesuffix(".000000")
    if column.type == "TIME" and day != "1970-01-01":
        clock = "24:00:00"
    text = clock if column.type == "TIME" else day if clock == "00:00:00" else f"{day} {clock}"
    if has_zone(column):
        return f"{text} UTC", literal(f"{day} {clock}+00")
    return text, literal(text)


def binned(column: Column, values: np.ndarray, levels: pa.Array | None) -> BinnedColumn:
    """`values` and `levels` are the column's in a `FeatureSet`."""
    from duckmine.kernels.segments.cuts import round_moments, round_numbers, windows_of
    from duckmine.kernels.segments.histograms import EQUAL, FROM, UP_TO, BinnedFeature, fill_bins

    if levels is not None:
        return _binned_category(column, values, levels)
    ordered = np.sort(values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    bounds = windows_of(ordered)
    if column.type == "FLOAT":  # as they are written: 0.7 is 0.699999988
        bounds = bounds.astype(np.float32).astype(str).astype(np.float64)
    cuts = round_moments(bounds, _microseconds_in_a_unit(column)) if _has_a_clock(column) else round_numbers(bounds)
    bins, compared = np.empty(len(values), np.int32), cuts
    if column.type == "FLOAT":  # SQL compares it with the nearest FLOAT, unless the cut has an exponent
        is_plain = (np.abs(cuts) >= 1e-4) & (np.abs(cuts) < 1e16)
        compared = np.where(is_plain, cuts.astype(np.float32), cuts)
    fill_bins(values, compared, bins)
    allowed = np.zeros((len(bounds) + 1, 3), bool)
    allowed[0, EQUAL] = len(ordered) < len(values)
    allowed[1:-1, UP_TO] = allowed[2:, FROM] = True
    if len(bounds) == 1 or (len(bounds) <= _FEW_VALUES and _are_whole_levels(column, bounds, ordered)):
        allowed[1:, EQUAL] = True
        allowed[1:2, UP_TO] = allowed[-1, FROM] = False
    return BinnedColumn(column, BinnedFeature(bins, allowed), None, bounds, cuts)


def _are_whole_levels(column: Column, bounds: np.ndarray, values: np.ndarray) -> bool:
    are_whole = not column.is_temporal and (bounds == np.rint(bounds)).all() and (np.abs(bounds) < 2**53).all()
    return bool(are_whole and (values.searchsorted(bounds, "right") - values.searchsorted(bounds)).sum() == len(values))


def _binned_category(column: Column, codes: np.ndarray, levels: pa.Array) -> BinnedColumn:
    """Levels that these rows lack get no bin."""
    from duckmine.kernels.segments.histograms import EQUAL, BinnedFeature

    bins = np.nan_to_num(codes + 1).astype(np.int32)
    is_used = np.bincount(bins, minlength=1) > 0
    used = np.flatnonzero(is_used[1:])
    allowed = np.zeros((len(used) + 1, 3), bool)
    allowed[:, EQUAL] = True
    allowed[0, EQUAL] = is_used[0]
    if len(used) < len(is_used) - 1:
        bins = np.append(0, np.cumsum(is_used[1:])).astype(np.int32)[bins]
    return BinnedColumn(column, BinnedFeature(bins, allowed), levels.take(used), np.empty(0), np.empty(0))
