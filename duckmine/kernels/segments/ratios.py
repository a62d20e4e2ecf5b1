"""Drivers of a ratio of two sums, such as revenue per visit.

Each row stands for some observations, in proportion to its denominator. How many, and how much they vary, is chosen
so that the tests of `contrasts` see the noise that the table really has, as in quasi-likelihood (Wedderburn 1974).
A *combination* is the rows that agree in all features, and a *cell* is those of them on one side.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtr

from duckmine.kernels.segments.contrasts import AFTER, BEFORE, CHANGED_MEAN, Question, contrast, strength
from duckmine.kernels.segments.histograms import BinnedFeature, Condition, histogram_of
from duckmine.kernels.segments.search import SegmentSearch
from duckmine.kernels.space.row_order import row_hashes

_LEAST_PAIRS = 4
_LEAST_IN_A_CELL = 3
_MOST_OBSERVATIONS = 2.0**26
_MAD_OF_A_NORMAL = 0.6745
_TRIMS = 3
_FAR = 3  # standard deviations
_FEW_PAIRS = 7  # A spread that is known from so few is taken as three times as wide.
_TOO_EVEN_FOR_CHANCE = 1e-3


class _Noise(NamedTuple):
    """For each row: the variance of its denominator, and that of its numerator given the denominator."""

    of_denominators: np.ndarray
    of_numerators: np.ndarray


def ratio_search(
    features: list[BinnedFeature], combined: np.ndarray, values: np.ndarray, per: np.ndarray, is_after: np.ndarray
) -> tuple[SegmentSearch, "UnevenDenominators"]:
    """`combined` has the values of the features that make the combinations. Both sides have some `per` above 0."""
    values = values / (np.abs(values).max() or 1)
    per = per / per.max()
    combinations = np.unique(row_hashes(combined, 0), return_inverse=True)[1]
    cells = _RowCells(2 * combinations + is_after, 2 * (combinations.max() + 1))
    is_summed = cells.are_single_rows(per)
    noise = _noise_of_sums(cells, values, per) if is_summed else _noise_of_rows(cells, values, per, is_after)

    # The count of observations varies as a Poisson count does. Few digits are kept, so row order changes none.
    density = float(np.float32(per.sum() / max(noise.of_denominators.sum(), per.sum() ** 2 / _MOST_OBSERVATIONS)))
    counts = np.rint(per * density * 2**20) / 2**20
    least = min(np.quantile(counts[counts > 0], 0.1), 1)
    middle = float(np.float32(values.sum() / per.sum()))
    sums = (values - middle * per) * density
    span = max((np.abs(sums) / np.maximum(counts, least)).max(), 1e-6 * abs(middle)) or 1.0
    quanta = 2.0 ** min(32, 52 - int(counts.sum() + len(counts)).bit_length()) / span
    # A row's own square already holds the noise of one observation.
    unseen = noise.of_numerators * density**2 * (1 if is_summed else 1 - 1 / np.maximum(counts, 1))
    squares = sums**2 / np.maximum(counts, least) + unseen
    moments = np.column_stack([counts, np.rint(sums * quanta), squares * quanta**2])
    question = Question(CHANGED_MEAN, -middle * quanta, bool(values.min() >= 0))
    search = SegmentSearch(features, moments, is_after, question)
    return search, UnevenDenominators(search, noise.of_denominators * density**2)


@dataclass
class _RowCells:
    """Each row's cell, among `count`. The two cells of a combination are adjacent."""

    places: np.ndarray
    count: int

    def sums(self, values: np.ndarray | None) -> np.ndarray:
        """(combinations, sides). With None, the counts of rows."""
        return np.bincount(self.places, values, self.count).reshape(-1, 2)

    def for_rows(self, values: np.ndarray | None) -> np.ndarray:
        return self.sums(values).ravel()[self.places]

    def are_single_rows(self, per: np.ndarray) -> bool:
        """Whether this is a table of one row for each cell, in which most combinations are on both sides."""
        is_paired = self.sums(per).all(axis=1)
        return bool(self.sums(None).max() == 1 and is_paired.sum() >= max(_LEAST_PAIRS, self.count / 4))


def _noise_of_rows(cells: _RowCells, values: np.ndarray, per: np.ndarray, is_after: np.ndarray) -> _Noise:
    """From how each row differs from the others of its cell, or of its side if those are few."""
    sizes = cells.for_rows(None)
    cell_per = cells.for_rows(per)
    # The row itself is left out, or a row that makes most of its cell would seem to have no noise.
    others_per = cell_per - per
    has_others = (sizes >= _LEAST_IN_A_CELL) & (others_per > 1e-6 * cell_per)
    of_sides = np.bincount(is_after, values) / np.bincount(is_after, per)
    of_others = (cells.for_rows(values) - values) / np.where(has_others, others_per, 1)
    ratios = np.where(has_others, of_others, of_sides[is_after.astype(int)])
    usual = cell_per / sizes
    return _Noise((per - usual) ** 2 + _dispersion_of_rows(cells, per) * usual**2, (values - ratios * per) ** 2)


def _dispersion_of_rows(cells: _RowCells, per: np.ndarray) -> float:
    """1 if rows come at random, as orders do. Near 0 if each combination has a row for each day."""
    rows = cells.sums(None)
    totals = rows.sum(axis=1)
    share = rows[:, 1].sum() / totals.sum()
    chi_squares = (rows[:, 1] - share * totals) ** 2 / (totals * share * (1 - share))
    if len(rows) < 2 or chdtr(len(rows) - 1, chi_squares.sum() + 1e-9) > _TOO_EVEN_FOR_CHANCE:
        return 1.0
    return min(np.average(chi_squares, weights=cells.sums(per).sum(axis=1) ** 2 / totals), 1.0)


def _noise_of_sums(cells: _RowCells, values: np.ndarray, per: np.ndarray) -> _Noise:
    """From how far most combinations moved from the median move."""
    is_paired = cells.sums(per).all(axis=1)
    sizes = cells.sums(per)[is_paired]
    ratios = cells.sums(values)[is_paired] / sizes
    growth = np.log(sizes[:, 1] / sizes[:, 0])
    of_denominators = _variances(growth, sizes, per)
    if values.min() < 0:
        return _Noise(of_denominators, _variances(ratios[:, 1] - ratios[:, 0], sizes, per))
    # Amounts vary the more the larger they are, so they are compared in proportion. A single one says little of that.
    amounts = cells.sums(values)[is_paired]
    is_known = amounts.any(axis=1)
    if np.count_nonzero(is_known) < _LEAST_PAIRS:
        return _Noise(of_denominators, values**2)
    levels = ratios[is_known].mean(axis=1)
    changes = (ratios[is_known, 1] - ratios[is_known, 0]) / levels
    both_sides = cells.sums(values).sum(axis=1) / np.maximum(cells.sums(per).sum(axis=1), 1e-300)
    expected = np.maximum(both_sides[cells.places // 2] * per, values * (per == 0))
    return _Noise(of_denominators, _variances(changes, sizes[is_known] * levels[:, None], expected))


def _variances(changes: np.ndarray, pairs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of sums of those `sizes`, given the `changes` per unit of size within some (before, after) `pairs` of sizes.

    Noise may grow as the root of the size, as that of counts does, or as the size itself. The larger is taken.
    """
    errors = np.sqrt((1 / pairs).sum(axis=1))
    is_usual = np.ones(len(changes), bool)
    for _ in range(_TRIMS):  # the combinations that truly moved are no noise
        deviations = np.abs(changes - np.median(changes[is_usual])) / _MAD_OF_A_NORMAL
        as_counts = np.median((deviations / errors)[is_usual])
        is_usual = deviations <= _FAR * np.maximum(as_counts * errors, np.median(deviations[is_usual]))
    is_large = is_usual & (errors <= np.median(errors[is_usual]))
    in_proportion = np.median(deviations[is_large]) ** 2 / 2 * sizes**2
    doubt = _FEW_PAIRS / is_usual.sum()
    return np.maximum(as_counts**2 * sizes, in_proportion) * (1 + doubt + doubt**2) ** 2


@dataclass
class UnevenDenominators:
    """A segment of a few large rows has a share that varies more than its count of observations says.

    `variances` are those of each row's count. This serves a search as `DependentRows` does.
    """

    search: SegmentSearch
    variances: np.ndarray

    def bears_on(self, conditions: tuple[Condition, ...]) -> bool:
        return True

    def _cell(self, rows: np.ndarray) -> np.ndarray:
        no_features = np.empty((len(self.variances), 0), np.int32)
        return histogram_of(rows.astype(np.int32), no_features, 0, 1, self.search.values, self.search.is_after)[0]

    @cached_property
    def _of_all(self) -> tuple[np.ndarray, float]:
        """The cell of all rows, and the variance of their count."""
        return self._cell(np.arange(len(self.variances))), self.variances.sum()

    def discount(self, rows: np.ndarray, question: Question) -> float:
        own = self._cell(rows)
        whole, whole_variance = self._of_all
        _, rate, mix, weight = contrast(own, whole, question)
        share = (own[BEFORE] + own[AFTER]) / (whole[BEFORE] + whole[AFTER])
        own_variance = self.variances[rows].sum()
        variance = (1 - share) ** 2 * own_variance + share**2 * (whole_variance - own_variance)
        fair_mix = mix / np.sqrt(max(variance / max(weight, 1e-300), 1))
        return strength(rate, fair_mix, question.kind) / max(strength(rate, mix, question.kind), 1e-300)
