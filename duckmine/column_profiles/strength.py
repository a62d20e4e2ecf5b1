"""How well one column predicts a target, and whether it gives the target away.

The column's values are put in cells, and each row is predicted by the mean of the other rows in its cell. The strength
is the share of the target's variance that this explains. For classes, that is Goodman and Kruskal's tau (1954), on
held-out rows. Numbers count by their ranks, so that a few huge ones decide nothing.
"""

from __future__ import annotations

from typing import NamedTuple

from duckmine.column_profiles.refusals import is_amount
from duckmine.column_profiles.sending import ROW_HASH, Profiled
from duckmine.column_profiles.short_text import short_text
from duckmine.encode.categories import leave_out
from duckmine.plan.schema import shown
from duckmine.runtime.lazy import np, pa, pc

_MOST_CLASSES = 20
_MOST_BINS = 64
_LEAST_IN_A_TAIL = 10
_LEAST_UNITS = 20
_PRIOR_ROWS = (1, 8, 64)  # imagined in each cell at the overall mean; a weak column does best with many
_LEAST_DISTINCT_ROWS = 200
_MOST_COPIES = 20
_LEAST_STRENGTH = 0.01
_ROWS_EXPLAINED_BY_CHANCE = 20

# A column nearly gives the target away from these strengths on. The first is about that of 19 right guesses in 20.
_STRONG_FOR_CLASSES = 0.8
_STRONG_FOR_AMOUNTS = 0.97
# It also does if some of its rows nearly all have one outcome, and hold this much of that outcome.
_PURE = 0.98
_LEAST_SHARE_OF_TWO_CLASSES = 0.1
_LEAST_SHARE_OF_MORE = 0.5
# Where nearly everyone stays, it is no news that all of some rows do. Those must then be all that stay, and few others.
_MOST_USUAL = 0.6
_MOST_OF_THE_OTHERS = 0.05
_RARE = 0.25
_BY_CHANCE = 1e-9


class _Outcome(NamedTuple):
    words: str
    rows: np.ndarray


class _ColumnCells(NamedTuple):
    """Each row's cell, where 0 is for missing values. `starts` has the lowest key of each other cell."""

    of_rows: np.ndarray
    starts: np.ndarray
    is_one_value: np.ndarray


class Judge:
    """Measures columns against the `target` of a sample. Rows that share a value of `entity` are held out together."""

    def __init__(self, sample: pa.Table, target: Profiled, entity: Profiled | None) -> None:
        self._sample = sample.filter(pc.invert(pc.is_null(sample[target.keys], nan_is_null=True)))
        self._target = target
        self._units = _units(self._sample, entity)
        keys = self._sample[target.keys].to_numpy()
        values, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: _MOST_CLASSES if len(counts) > 1 else 0]
        self._outcomes = [_Outcome(f"is {self._written(target, values[code])}", codes == code) for code in commonest]
        if is_amount(target) and len(counts) > 2:
            usual = self._outcomes[0]
            is_usual = usual.rows.mean() >= _LEAST_SHARE_OF_TWO_CLASSES
            self._outcomes = [usual, _Outcome(usual.words.replace("is", "is not", 1), ~usual.rows)] * int(is_usual)
            measures = [(counts.cumsum() - counts / 2)[codes]]
            self._strong = _STRONG_FOR_AMOUNTS
            self._least_share = _LEAST_SHARE_OF_MORE
        else:
            measures = [outcome.rows for outcome in self._outcomes[: 1 if len(counts) == 2 else None]]
            self._strong = _STRONG_FOR_CLASSES
            self._least_share = _LEAST_SHARE_OF_TWO_CLASSES if len(counts) == 2 else _LEAST_SHARE_OF_MORE
        self._deviations = [measure - measure.mean() for measure in measures]
        self._variation = sum(np.square(deviations).sum() for deviations in self._deviations)

    @property
    def beyond_chance(self) -> float:
        """A strength that noise does not reach."""
        return max(_LEAST_STRENGTH, _ROWS_EXPLAINED_BY_CHANCE / max(len(self._sample), 1))

    def _written(self, profiled: Profiled, key: np.generic) -> str:
        if profiled.has_texts:
            return shown(self._sample[profiled.texts][pc.index(self._sample[profiled.keys], key).as_py()].as_py())
        return short_text(profiled.column, key.item()) if profiled.column.is_numeric else "one of its values"

    def judge(self, profiled: Profiled) -> tuple[float | None, list[str]]:
        """The column's strength, and a warning if it gives the target away."""
        if not self._deviations:
            return None, []
        column = profiled.column
        cells = _cells_of(self._sample[profiled.keys], is_ordered=column.is_numeric and not profiled.as_it_is)
        held_out, units = self._held_out_sets(cells)
        strength = self._strength(cells.of_rows, held_out)
        evidence = self._pure_rows(profiled, cells, units)
        if not evidence and strength >= self._strong and units.sum() >= _LEAST_UNITS:
            evidence = f"its strength is {strength:.2f}"
        if not evidence:
            return strength, []
        problem = f"column {column.name!r} nearly gives the answer away, as {evidence}"
        return strength, [f"{problem}; if it is known only afterwards, {leave_out(column)}"]

    def _held_out_sets(self, cells: _ColumnCells) -> tuple[np.ndarray | None, np.ndarray]:
        """For each row, a number that those of its cell and unit share; and the units in each cell."""
        size = len(cells.starts) + 1
        if self._units is None:
            return None, np.bincount(cells.of_rows, minlength=size)
        pairs, sets = np.unique(self._units * size + cells.of_rows, return_inverse=True)
        return sets, np.bincount(pairs % size, minlength=size)

    def _strength(self, cells: np.ndarray, held_out: np.ndarray | None) -> float:
        def sum_of_others(values: np.ndarray) -> np.ndarray:
            own = values if held_out is None else np.bincount(held_out, values)[held_out]
            return np.bincount(cells, values)[cells] - own

        others = sum_of_others(np.ones(len(cells)))
        errors = np.zeros(len(_PRIOR_ROWS))
        for deviations in self._deviations:
            sums = sum_of_others(deviations)
            errors += [np.square(deviations - sums / (others + prior)).sum() for prior in _PRIOR_ROWS]
        return round(max(1 - errors.min() / self._variation, 0.0), 3)

    def _pure_rows(self, profiled: Profiled, cells: _ColumnCells, units: np.ndarray) -> str | None:
        """In words, the largest set of rows that nearly all have one outcome, if there is a telling one.

        The sets are the cells, then all rows with a value, and then those without the commonest value.
        """
        rows = np.bincount(cells.of_rows, minlength=len(units))
        if len(rows) < 2:
            return None
        commonest = int(rows[1:].argmax()) + 1

        def of_sets(of_cells: np.ndarray) -> np.ndarray:
            present = of_cells[1:].sum()
            return np.append(of_cells, [present, present - of_cells[commonest]])

        sizes = of_sets(rows)
        is_plain = np.append(cells.is_one_value, [True, cells.is_one_value[commonest]])
        for outcome in self._outcomes[::-1]:
            usual = outcome.rows.mean()
            hits = of_sets(np.bincount(cells.of_rows[outcome.rows], minlength=len(rows)))
            least_share = self._least_share if usual <= _MOST_USUAL else _PURE
            is_telling = (hits >= _PURE * sizes) & (hits >= least_share * outcome.rows.sum())
            is_telling &= sizes - hits <= _MOST_OF_THE_OTHERS * np.count_nonzero(~outcome.rows)
            is_telling &= of_sets(units) >= max(_LEAST_UNITS, np.log(_BY_CHANCE) / np.log(usual))
            is_telling &= is_plain | (usual <= _RARE)  # any good predictor is sure at its ends, where classes are even
            if is_telling.any():
                best = int(np.argmax(hits * is_telling))
                where = self._set_in_words(profiled, cells, best, commonest)
                return (
                    f"the target {outcome.words} in {hits[best]:,} of the {sizes[best]:,} rows where the column {where}"
                )
        return None

    def _set_in_words(self, profiled: Profiled, cells: _ColumnCells, number: int, commonest: int) -> str:
        count = len(cells.starts)
        if number == 0:
            return "is missing"
        if number == count + 1:
            return "has a value"
        if number > count:
            return f"is not {self._written(profiled, cells.starts[commonest - 1])}"
        start = self._written(profiled, cells.starts[number - 1])
        return f"is {start}" if cells.is_one_value[number] else f"is {start} or a little more"


def _units(sample: pa.Table, entity: Profiled | None) -> np.ndarray | None:
    """A number for each row, which those that are held out together share; None if each is held out alone.

    Without an entity those are a row's copies, unless they are only chance: very many, or among few distinct rows.
    """
    hashes = sample[ROW_HASH].to_numpy()
    if entity:
        keys = sample[entity.keys]
        hashes = np.where(pc.is_null(keys, nan_is_null=True).to_numpy(), hashes, _bits(keys))
    distinct, units, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    if entity:
        return units
    if not max(_LEAST_DISTINCT_ROWS, len(hashes) / 10) <= len(distinct) < len(hashes):
        return None
    return np.where(sizes[units] > _MOST_COPIES, len(distinct) + np.arange(len(units)), units)


def _bits(keys: pa.ChunkedArray) -> np.ndarray:
    values = keys.fill_null(0).to_numpy()
    return (values + 0.0).view(np.uint64) if values.dtype.kind == "f" else values.astype(np.uint64)


def _cells_of(keys: pa.ChunkedArray, is_ordered: bool) -> _ColumnCells:
    is_present = ~pc.is_null(keys, nan_is_null=True).to_numpy()
    values = keys.filter(is_present).to_numpy()
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_start = _bin_starts(counts) if is_ordered else np.ones(len(distinct), bool)
    cell_of_value = is_start.cumsum()
    of_rows = np.zeros(len(keys), np.int64)
    of_rows[is_present] = cell_of_value[codes]
    return _ColumnCells(of_rows, distinct[is_start], np.bincount(cell_of_value, minlength=1) <= 1)


def _bin_starts(counts: np.ndarray) -> np.ndarray:
    """Which distinct values begin a bin. Bins have as many rows, but halve towards both ends, where rare classes lie.

    A value with a bin's worth of rows, such as 0 among amounts, is a bin by itself.
    """
    rows = counts.sum()
    bins = min(round(2 * rows ** (1 / 3)), _MOST_BINS)
    if len(counts) <= bins:
        return np.ones(len(counts), bool)
    tails = rows / bins / 2.0 ** np.arange(1, 12)
    tails = tails[tails >= _LEAST_IN_A_TAIL]
    ranks = np.concatenate([np.arange(bins) * rows / bins, tails, rows - tails])
    is_heavy = counts >= rows / bins
    is_start = is_heavy | np.append(False, is_heavy[:-1])
    is_start[np.searchsorted(counts.cumsum(), ranks, side="right")] = True
    return is_start
