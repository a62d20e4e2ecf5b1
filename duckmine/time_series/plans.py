"""The rows that give the features of the steps to come, and what is wrong with them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from duckmine.encode.feature_set import FeatureSet
from duckmine.plan.matching import fold
from duckmine.plan.schema import shown
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.time_series.laying_out import RegularSeries
from duckmine.time_series.series_inputs import KeySet, SeriesTimeSet

if TYPE_CHECKING:
    from duckmine.kernels.time_series.panel import Panel

# A number is far from its past if it lies this many of its ranges beyond it, and is not within this factor of it.
_FAR_RANGES, _NEAR_FACTOR = 2, 1.5
_FAR_FACTOR = 4
_FEWEST_WITH_A_RANGE = 8
_SEPARATORS_AND_LEADING_ZEROS = re.compile(r"[\s_-]+|^0+(?=\d)")


def planned_rows(found: RegularSeries) -> np.ndarray:
    """The body's row for each of the `places_ahead`, or -1."""
    panel = found.panel
    rows = np.full(panel.future.starts[-1], -1)
    first_ahead = found.sorted.runs.spread(panel.grid.starts[:-1] + panel.grid.lengths)
    planned = np.flatnonzero(found.places >= first_ahead)
    series = found.sorted.runs.starts.searchsorted(planned, "right") - 1
    rows[found.places[planned] - first_ahead[planned] + panel.future.starts[series]] = found.sorted.order[planned]
    return rows[panel.in_future(found.places_ahead)]


def refuse_bad_plan(
    found: RegularSeries, rows: np.ndarray, time: SeriesTimeSet, features: FeatureSet, keys: KeySet | None
) -> None:
    """`rows` are the `planned_rows`."""
    last_row, last_needed = int(time.ticks.max()), found.times_ahead[:, -1]
    half_steps = found.timeline.steps.ticks[found.clocks] // 2
    if (last_needed - half_steps > last_row).any():
        latest = found.times_ahead[last_needed.argmax(), 0]
        raise UserError(
            f"features are needed up to {time.shown(last_needed.max())}, but the rows end at {time.shown(last_row)}; "
            f"the forecast starts after the last value, at {time.shown(latest)}, so "
            "add a row with no value for each step to come, "
            "as in WITH known AS (FROM sales UNION ALL BY NAME FROM plan)"
        )
    if keys:
        _refuse_respelled_series(found, rows.max(axis=1) >= 0, keys)
    series, rows = np.nonzero(rows >= 0)[0], rows[rows >= 0]
    for index, (name, levels) in enumerate(zip(features.names, features.levels, strict=True)):
        planned = features.values[rows, index]
        if (is_missing := np.isnan(planned)).any():
            first = np.flatnonzero(is_missing)[time.ticks[rows[is_missing]].argmin()]
            raise UserError(
                f"column {name!r} in features is missing for {time.shown(time.ticks[rows[first]])}, a step to come"
                f"{_in_series(found, series[first], keys)}; give it a value there"
            )
        if levels is None:
            _refuse_far_numbers(found, index, name, series, planned.astype(np.float32), keys)
        elif len(unseen := _unseen_levels(found, index, series, planned)):
            raise UserError(
                f"column {name!r} in features is {shown(levels[unseen[0]].as_py())} for a step to come, which it "
                "never was before, so its effect is unknown; give the level that is most like it"
            )


def _labels_of(found: RegularSeries, series: np.ndarray, keys: KeySet) -> list[tuple[str | None, ...]]:
    return keys.labels_at(found.sorted.order[found.sorted.runs.starts[series]])


def _in_series(found: RegularSeries, series: int, keys: KeySet | None) -> str:
    """Words that name a series in a message, if it has keys."""
    if not keys:
        return ""
    (labels,) = _labels_of(found, np.array([series]), keys)
    return f" in the series {', '.join('NULL' if each is None else shown(each) for each in labels)}"


def _refuse_respelled_series(found: RegularSeries, is_planned: np.ndarray, keys: KeySet) -> None:
    """Left alone, the old series would count as closed, and its other spelling as a new product."""

    def by_plain_keys(is_chosen: np.ndarray) -> dict[tuple[object, ...], int]:
        chosen = np.flatnonzero(is_chosen)
        plain: dict[tuple[object, ...], int] = {}
        for series, labels in zip(chosen.tolist(), _labels_of(found, chosen, keys), strict=True):
            words = (each and _SEPARATORS_AND_LEADING_ZEROS.sub("", fold(each)) for each in labels)
            plain[(found.groups[series], *words)] = series
        return plain

    unplanned = by_plain_keys(~found.is_new & ~is_planned)
    for plain, series in by_plain_keys(found.is_new & is_planned).items():
        if plain in unplanned:
            raise UserError(
                f"there is a plan but no value{_in_series(found, series, keys)}, and there are values but no plan"
                f"{_in_series(found, unplanned[plain], keys)}; spell them alike, or give a new series a name of its own"
            )


def _past_of(found: RegularSeries, feature: int) -> np.ndarray:
    return np.where(found.panel.values == found.panel.values, found.panel.features[feature], np.nan)


def _unseen_levels(found: RegularSeries, feature: int, series: np.ndarray, planned: np.ndarray) -> list[int]:
    """Those that no series of the pool has had."""
    panel, levels = found.panel, int(found.panel.levels[feature])

    def pairs_in(part: Panel, _: slice) -> np.ndarray:
        pairs = part.grid.spread(part.pools) * levels + part.features[feature].astype(np.int64)
        return np.unique(pairs[part.values == part.values])

    pairs = panel.pools[series] * levels + planned.astype(np.int64)
    return np.unique(pairs[~np.isin(pairs, np.concatenate(panel.each_block(pairs_in)))] % levels).tolist()


def _refuse_far_numbers(
    found: RegularSeries, feature: int, name: str, series: np.ndarray, planned: np.ndarray, keys: KeySet | None
) -> None:
    """By the range of the whole pool, and for a positive number such as a price by that of its own series too."""
    panel, pools, past = found.panel, found.panel.pool_runs, _past_of(found, feature)
    own_low, own_high = panel.grid.fold(np.fmin, past).astype(float), panel.grid.fold(np.fmax, past).astype(float)
    low, high = pools.spread(pools.fold(np.fmin, own_low))[series], pools.spread(pools.fold(np.fmax, own_high))[series]
    is_near = (low > 0) & (high > low) & (planned >= low / _NEAR_FACTOR) & (planned <= high * _NEAR_FACTOR)
    is_far = ~is_near & (np.maximum(low - planned, planned - high) > _FAR_RANGES * (high - low))
    has_a_range = (low > 0) & (panel.grid.lengths[series] >= _FEWEST_WITH_A_RANGE)
    is_steady = has_a_range & (own_high[series] <= _FAR_FACTOR * own_low[series])
    is_far_for_it = is_steady & ((planned < own_low[series] / _FAR_FACTOR) | (planned > own_high[series] * _FAR_FACTOR))
    for index in np.flatnonzero(is_far | is_far_for_it)[:1]:
        least, most = (low[index], high[index]) if is_far[index] else (own_low[series[index]], own_high[series[index]])
        was = f"was always {least:.6g}" if least == most else f"ran from {least:.6g} to {most:.6g}"
        raise UserError(
            f"column {name!r} in features is {planned[index]:.6g} for a step to come"
            f"{_in_series(found, series[index], keys)}, but {was} before, so its effect is unknown; "
            "check its unit, or plan nearer to the past"
        )
