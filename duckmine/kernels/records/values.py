"""The distinct values of each feature, the distinct records that they make, and how common each value is."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, kernel
from duckmine.kernels.records.edits import Spellings
from duckmine.kernels.records.levels import DAYS_APART, SHARES_APART

# A few rows say little of how rare a value is. So they count as part of a larger table, whose other rows differ.
_UNSEEN_ROWS = 10
_SMALL_TABLE = 300
_PRIOR_VALUES = 3.0


class FieldValues(NamedTuple):
    """The values of all features, in order of `features` and then of their text.

    Value v is spelled `whole[v]` without its spaces, and has `words[word_offsets[v] : word_offsets[v + 1]]`.
    `numbers` and `days` are NaN where it reads as none.
    """

    features: np.ndarray
    whole: np.ndarray
    word_offsets: np.ndarray
    words: np.ndarray
    numbers: np.ndarray
    days: np.ndarray
    spellings: Spellings


class DistinctRecords(NamedTuple):
    """`cells` has a value or -1 for each record and feature. Those from `first_known` on are a reference's, if any.

    A record stands for `copies` rows, and counts as `masses` different things when values are counted.
    """

    cells: np.ndarray
    copies: np.ndarray
    masses: np.ndarray
    first_known: int


class Commonness(NamedTuple):
    """What chance alone would do. `things` says which records are taken to be one thing, and so count once.

    `holders` counts the things with each value, `word_holders` those with each of its words, and `near_holders`
    those with a number or date near it. A thing whose records differ is shared out among their values, and
    `own_parts` has the part of its thing that each cell's value got. A value that no third thing has counts as held by
    `unheld`, or in an exact agreement by that feature's `unheld_exactly`. `totals` counts the things with each feature.
    """

    things: np.ndarray
    own_parts: np.ndarray
    holders: np.ndarray
    word_holders: np.ndarray
    word_weights: np.ndarray
    near_holders: np.ndarray
    unheld: float
    unheld_exactly: np.ndarray
    totals: np.ndarray


@borrowing_inline
def share_of_holders(counts: Commonness, holders: np.ndarray, x: int, y: int, own: int, total: float) -> float:
    """The share of things that have the commoner of two, less the pair's `own`."""
    return (max(max(holders[x], holders[y]) - own, 0) + counts.unheld) / total


def members_of(offsets: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the members of some lists, end to end, and the offsets of those lists among them."""
    sizes = offsets[lists + 1] - offsets[lists]
    own_offsets = np.append(0, sizes.cumsum())
    return np.repeat(offsets[lists] - own_offsets[:-1], sizes) + np.arange(own_offsets[-1]), own_offsets


def only_used(values: FieldValues, cells: np.ndarray) -> tuple[FieldValues, np.ndarray]:
    """The values that these cells have, and the cells in their numbers."""
    used = np.unique(cells[cells >= 0])
    places, word_offsets = members_of(values.word_offsets, used)
    own = FieldValues(
        values.features[used],
        values.whole[used],
        word_offsets,
        values.words[places],
        values.numbers[used],
        values.days[used],
        values.spellings,
    )
    return own, np.where(cells >= 0, np.searchsorted(used, cells), -1).astype(np.int32)


def distinct_records(cells: np.ndarray, source_rows: int) -> tuple[DistinctRecords, np.ndarray]:
    """The records in the order of their values, and the record of each row. A reference's rows follow the source's."""
    keys = (np.arange(len(cells)) >= source_rows).astype(np.int64)
    span = 2
    for column in cells.T:
        column = column - np.min(column, where=column >= 0, initial=np.iinfo(np.int32).max - 1) + 1
        base = max(int(column.max()), 0) + 1
        if span * base >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
            span = len(cells)
        keys = keys * base + np.maximum(column, 0)
        span *= base
    _, record_of_row, copies = np.unique(keys, return_inverse=True, return_counts=True)
    examples = np.empty(len(copies), np.int64)
    examples[record_of_row] = np.arange(len(cells))
    first_known = int(record_of_row[source_rows:].min()) if source_rows < len(cells) else 0
    cells = cells[examples]
    return DistinctRecords(cells, copies, _masses(cells, copies), first_known), record_of_row


def _masses(cells: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Copies count as different things as far as chance explains them, as it does all that say only "Smith".

    By chance, the rows with a record's rarest value have its other values as often as the table's other rows do.
    """
    masses = np.ones(len(cells))
    copied = np.flatnonzero(copies > 1)
    if len(copied):
        places = cells[copied] + 1
        rows_with = np.bincount(cells.ravel() + 1)[places]
        rows_with = rows_with + np.bincount(places.ravel(), np.repeat(copies[copied] - 1, cells.shape[1]))[places]
        own = copies[copied, None]
        shares = np.where(cells[copied] >= 0, (rows_with - own) / (copies.sum() - own + _UNSEEN_ROWS), 1)
        shares.sort(axis=1)
        other_rows = copies.sum() - copies[copied] + _UNSEEN_ROWS
        by_chance = (shares[:, 0] * other_rows + copies[copied]) * shares[:, 1:].prod(axis=1)
        masses[copied] = np.clip(3 * by_chance, 1, copies[copied])
    return masses


def commonness(values: FieldValues, records: DistinctRecords, things: np.ndarray) -> Commonness:
    """Of the values, when the records that agree in `things` count as one."""
    width = records.cells.shape[1]
    own_parts = np.zeros((*records.cells.shape, 2), np.float32)
    offsets = np.append(0, np.bincount(things).cumsum())
    _fill_own_parts(records, np.argsort(things, kind="stable"), offsets, np.zeros(len(values.whole) + 1), own_parts)
    holders = np.bincount(records.cells.ravel() + 1, (own_parts[:, :, 1] * records.masses[:, None]).ravel())[1:]
    totals = np.bincount(values.features, holders, width) + _UNSEEN_ROWS
    own_parts = own_parts[:, :, 0].copy()
    unheld = len(things) / (len(things) + _SMALL_TABLE)
    unheld_exactly = _rates_of_return(records, things, holders, own_parts) * unheld

    owners = np.repeat(np.arange(len(holders)), np.diff(values.word_offsets))
    features = values.features[owners]
    kinds = np.unique(values.words.astype(np.int64) * width + features, return_inverse=True)[1]
    word_holders = np.bincount(kinds, holders[owners])[kinds].astype(np.float64)
    word_weights = np.log1p(totals[features] / word_holders)
    near = _near_holders(values, holders)
    return Commonness(things, own_parts, holders, word_holders, word_weights, near, unheld, unheld_exactly, totals)


def _rates_of_return(
    records: DistinctRecords, things: np.ndarray, holders: np.ndarray, own_parts: np.ndarray
) -> np.ndarray:
    """For each feature, Good and Turing's estimate of how often a value that was seen once will be seen again.

    What returns in the other list is mostly a match, so two lists show chance by what each repeats within itself.
    """
    weights = 1 / np.bincount(things)[things]
    rates = _rates_from_holders(records.cells, holders, own_parts, weights)
    if records.first_known:
        cells = records.cells.copy()
        cells[records.first_known :] += (cells[records.first_known :] >= 0) * np.int32(len(holders))
        in_own_list = np.bincount(cells.ravel() + 1, np.repeat(records.masses, cells.shape[1]))[1:]
        rates = np.minimum(rates, _rates_from_holders(cells, in_own_list, np.ones_like(own_parts), np.ones(len(cells))))
    return np.minimum(rates, 1)


@kernel
def _rates_from_holders(
    cells: np.ndarray, holders: np.ndarray, own_parts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    once = np.full(cells.shape[1], _PRIOR_VALUES)
    twice = np.full(cells.shape[1], _PRIOR_VALUES)
    for record, weight in enumerate(weights):
        for feature, value in enumerate(cells[record]):
            if value >= 0:
                others = holders[value] - own_parts[record, feature]
                once[feature] += weight * (others < 0.01)
                twice[feature] += weight * others * (others < 1.01)
    return twice / once


@borrowing_kernel
def _fill_own_parts(
    records: DistinctRecords, order: np.ndarray, offsets: np.ndarray, parts: np.ndarray, own_parts: np.ndarray
) -> None:
    """Thing t has the records `order[offsets[t] : offsets[t + 1]]`. `parts` is zero for each value, and is left so.

    Each cell gets the part of its thing that has its value, and the part that the cell itself is.
    """
    for thing in range(len(offsets) - 1):
        members = order[offsets[thing] : offsets[thing + 1]]
        for feature in range(records.cells.shape[1]):
            present = 0
            for record in members:
                present += records.cells[record, feature] >= 0
                parts[records.cells[record, feature]] += 1
            for record in members:
                if records.cells[record, feature] >= 0:
                    own_parts[record, feature, 0] = parts[records.cells[record, feature]] / present
                    own_parts[record, feature, 1] = 1 / present
            for record in members:
                parts[records.cells[record, feature]] = 0


def _near_holders(values: FieldValues, holders: np.ndarray) -> np.ndarray:
    near = np.zeros(len(holders))
    positions = scale_of(values)
    placed = np.flatnonzero(~np.isnan(positions))
    for own in np.split(placed, np.flatnonzero(np.diff(values.features[placed])) + 1):
        own = own[np.argsort(positions[own], kind="stable")]
        running = np.append(0, holders[own].cumsum())
        last = np.searchsorted(positions[own], positions[own] + 1, side="right")
        near[own] = running[last] - running[np.searchsorted(positions[own], positions[own] - 1)]
    return near


def scale_of(values: FieldValues) -> np.ndarray:
    """The place of each date or number on a line where those that count as near are at most about 1 apart."""
    sizes = np.log(np.abs(values.numbers) + 1e-300) + 1000
    numbers = np.sign(values.numbers) * sizes / SHARES_APART[-1]
    return np.where(np.isnan(values.days), numbers, values.days / DAYS_APART[-1] + 1e6)


def swap_partners(values: FieldValues, width: int) -> np.ndarray:
    """For each feature, the one with which it has most values in common, if that is mutual; or -1."""
    spellings = np.unique(values.whole, return_inverse=True)[1]
    has = csr_array((np.ones(len(spellings)), (values.features, spellings)), (width, len(spellings)))
    common = (has @ has.T).toarray()
    sizes = np.sqrt(common.diagonal() + 1)
    common /= sizes * sizes[:, None]
    np.fill_diagonal(common, 0)
    partners = common.argmax(axis=1)
    return np.where((partners[partners] == np.arange(width)) & common.any(axis=1), partners, -1)
