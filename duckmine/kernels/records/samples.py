"""The pairs of records that a model is learned from."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.records.values import Commonness, DistinctRecords
from duckmine.runtime.threads import parallel_blocks

_SAMPLED_CELLS = 180_000
_STRATA = 3
_RANDOM_CELLS_FOR_A_RECORD = 10
_RANDOM_CELLS = 300_000, 2_000_000
_COMMONEST_AGREEMENT = 0.1
_MOST_BLOCKING_FEATURES = 16


def pair_count(records: DistinctRecords) -> float:
    total = records.masses.sum()
    in_source = records.masses[: records.first_known].sum()
    return float(in_source * (total - in_source) if records.first_known else total * total / 2)


def random_pairs(records: DistinctRecords, random: np.random.Generator) -> np.ndarray:
    count, width = records.cells.shape
    cells = np.clip(_RANDOM_CELLS_FOR_A_RECORD * count, *_RANDOM_CELLS)
    size = int(min(cells // width, pair_count(records)))
    first = np.sort(random.integers(records.first_known or count, size=size, dtype=np.int32))
    return np.column_stack([first, random.integers(records.first_known, count, size=size, dtype=np.int32)])


def pairs_to_learn_from(
    records: DistinctRecords, counts: Commonness, candidates: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some pairs, and how many of the table's each stands for. Likely ones are favoured, as matches may be few."""
    size = max(_SAMPLED_CELLS // records.cells.shape[1], 2000)
    strata = np.empty(len(candidates), np.uint8)
    parallel_blocks(_fill_strata, len(candidates), 65_536, records.cells, counts, candidates, strata)
    chances = np.minimum(size / _STRATA / np.maximum(np.bincount(strata, minlength=_STRATA), 1), 1)
    drawn = np.flatnonzero(random.random(len(candidates), np.float32) < chances.astype(np.float32)[strata])
    others, rates = _agreeing_pairs(records, size // 2, random)
    is_new = ~is_among(others, candidates)
    pairs = np.concatenate([candidates[drawn], others[is_new]])
    first, second = pairs.T
    masses = records.masses[first]
    # However many copies a record has, they teach no more than a few would.
    among_copies = masses * (masses - 1) / 2 + np.minimum(records.copies[first] - masses, 3)
    weights = np.where(first == second, among_copies, masses * records.masses[second])
    return pairs, weights / np.append(chances[strata[drawn]], rates[is_new])


@borrowing_kernel
def _fill_strata(
    start: int, stop: int, cells: np.ndarray, counts: Commonness, pairs: np.ndarray, strata: np.ndarray
) -> None:
    """By rough odds of a match, which need only the values that are equal."""
    for pair in range(start, stop):
        odds = 1 / len(cells)
        for feature, value in enumerate(cells[pairs[pair, 0]]):
            other = cells[pairs[pair, 1], feature]
            if value >= 0 and other >= 0:
                odds *= counts.totals[feature] / counts.holders[value] if value == other else 0.2
        strata[pair] = (odds > 0.01) + (odds > 10)


def as_keys(pairs: np.ndarray) -> np.ndarray:
    """A number for each pair, which sorts as the pairs do."""
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def is_among(pairs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each pair is one of the `known`, which are in rising order."""
    known_keys = np.append(as_keys(known), np.iinfo(np.int64).max)
    keys = as_keys(pairs)
    return known_keys[np.searchsorted(known_keys, keys)] == keys


def _agreeing_pairs(records: DistinctRecords, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that agree in a feature, and how often each could be expected among them.

    Few of the neighbours in a town are candidates. Without the others, those few would look too alike for neighbours.
    """
    cells = records.cells[:, :_MOST_BLOCKING_FEATURES]
    seekers = records.first_known or len(cells)
    found = [np.empty((0, 2), np.int32)]
    rates = np.zeros(cells.shape[1])
    for feature, column in enumerate(cells.T):
        holders = np.bincount(column[records.first_known :] + 1, minlength=column.max() + 2)
        partners = np.append(holders[1:], 0)[column[:seekers]].cumsum()
        if 0 < partners[-1] < _COMMONEST_AGREEMENT * seekers * holders.sum():
            draws = np.sort(random.integers(partners[-1], size=min(size // cells.shape[1], partners[-1])))
            first = np.searchsorted(partners, draws, side="right")
            by_value = np.sort(column[records.first_known :].astype(np.int64) << 32 | np.arange(holders.sum()))
            places = holders.cumsum()[column[first] + 1] - (partners[first] - draws)
            second = (by_value[places] & 0xFFFFFFFF) + records.first_known
            found.append(np.sort(np.column_stack([first, second])[first != second]).astype(np.int32))
            rates[feature] = len(draws) / partners[-1] * (1 if records.first_known else 2)
    pairs = np.concatenate(found)
    agrees = (cells[pairs[:, 0]] == cells[pairs[:, 1]]) & (cells[pairs[:, 0]] >= 0)
    return pairs, (agrees * rates).sum(axis=1)
