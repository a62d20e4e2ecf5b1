"""Forecasts as the rows of a result, with the columns that name their series, and with their totals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from duckmine.encode.arrow import lists
from duckmine.plan.call import Call
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa
from duckmine.time_series.laying_out import RegularSeries
from duckmine.time_series.series_inputs import KeySet

if TYPE_CHECKING:
    from duckmine.kernels.time_series.effects import Effects

KEY_TYPES = {"keys": "VARCHAR[]", "total": "INTEGER"}
BANDS = ("forecast", "lower", "upper")


@dataclass
class ForecastRows:
    """Tables of series by steps. `numbers` add up in a total, and a step that `is_closed` has no row.

    It has totals if it has the `effects`, which their intervals need.
    """

    found: RegularSeries
    bands: np.ndarray
    numbers: dict[str, np.ndarray]
    is_closed: np.ndarray
    effects: Effects | None

    def columns(self, keys: KeySet | None, times: dict[str, np.ndarray]) -> dict[str, Any]:
        """`times` are further columns, with a tick for each series. Each total follows the series that it sums."""
        found = self.found
        codes = np.zeros((0, len(found.panel)), np.int32)
        if keys:
            codes = np.array([each.codes[found.sorted.order[found.sorted.runs.starts[:-1]]] for each in keys.columns])
        tables = [self._table(np.arange(len(found.panel)), self.bands, self.numbers, self.is_closed, 0)]
        if self.effects:
            tables += self._totals(codes, self.effects)
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        series = columns.pop("series")
        columns |= {name: ticks[series] for name, ticks in times.items()} | {"group": found.groups[series]}
        return columns | {"rank": series * (len(codes) + 1) + columns["total"], "codes": codes[:, series].T}

    def _table(
        self, series: np.ndarray, bands: np.ndarray, numbers: dict[str, np.ndarray], is_closed: np.ndarray, total: int
    ) -> dict[str, np.ndarray]:
        tables = dict(zip(BANDS, bands, strict=True)) | numbers | {"time": self.found.times_ahead[series]}
        rows = np.repeat(series, (~is_closed).sum(axis=1))
        return {name: table[~is_closed] for name, table in tables.items()} | {"series": rows, "total": 0 * rows + total}

    def _totals(self, codes: np.ndarray, effects: Effects) -> list[dict[str, np.ndarray]]:
        from duckmine.kernels.time_series.grid import SeriesRuns
        from duckmine.kernels.time_series.totals import total_bands

        panel, tables = self.found.panel, []
        for total in range(1, len(codes) + 1):
            kept = np.vstack([panel.pools, codes[:-total]])
            runs = SeriesRuns(np.flatnonzero(np.r_[True, (kept[:, 1:] != kept[:, :-1]).any(axis=0), True]))
            bands = total_bands(panel, effects, self.bands * ~self.is_closed, runs)
            numbers = {name: _sums(table, self.is_closed, runs.starts) for name, table in self.numbers.items()}
            is_closed = runs.fold(np.logical_and, self.is_closed)
            tables.append(self._table(runs.starts[1:] - 1, bands, numbers, is_closed, total))
        return tables


def _sums(table: np.ndarray, is_closed: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A sum with an unknown part is unknown."""
    return np.add.reduceat(np.where(is_closed, 0, table), starts[:-1])


def in_order(parts: list[dict[str, Any]], keys: KeySet | None, types: dict[str, Any]) -> dict[str, Any]:
    """The `columns` of several forecasts as one result, by group, then by forecast, then by series."""
    if not parts:
        return dict.fromkeys([*types, "group"], ()) | {"group": np.zeros(0, np.int64)}
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    ranks = columns.pop("rank")
    if len(parts) > 1 or columns["total"].any():
        numbers = np.repeat(np.arange(len(parts)), [len(part["rank"]) for part in parts])
        order = np.lexsort([ranks, numbers, columns["group"]])
        columns = {name: column[order] for name, column in columns.items()}
    codes = columns.pop("codes")
    if not keys:
        return columns | {"keys": pa.nulls(len(codes))}
    width = codes.shape[1]
    firsts = np.cumsum([0, *(len(each.levels) for each in keys.columns)])[:-1]
    is_null = (codes < 0) | (np.arange(width) >= width - columns["total"][:, None])
    levels = pa.concat_arrays([each.levels for each in keys.columns])
    texts = levels.take(pa.array((codes + firsts).ravel(), mask=is_null.ravel()))
    return columns | {"keys": lists(np.arange(len(codes) + 1) * width, texts)}


def with_keys(call: Call, columns: dict[str, str]) -> dict[str, str]:
    """The result's columns as SQL: those of `series` first, and `total` last if it is asked for."""
    listed, total = columns.pop("keys"), columns.pop("total")
    if call["totals"]:
        columns["total"] = total
    if not call["series"]:
        if call["totals"]:
            raise UserError("totals adds up related series; name the columns that tell them apart in series")
        return columns
    keys = {}
    for number, column in enumerate(call["series"].columns, 1):
        if column.name.lower() in columns:
            raise UserError(f"the column {column.name!r} in series has the name of a result column; rename it first")
        keys[column.name] = f"{listed}[{number}]::{column.type}"
    return keys | columns
