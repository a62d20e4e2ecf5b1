"""Runs the model on each group of `by`, and gives its findings as columns."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from duckmine.encode.arrow import Columns
from duckmine.records.coding import coded_fields, joined
from duckmine.records.fields import FieldTexts
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.side_by_side import parallel_groups

if TYPE_CHECKING:
    from duckmine.kernels.records.learning import WeighedPairs
    from duckmine.kernels.records.values import DistinctRecords

# Housemates differ in their name, and best in the first one. A column's heading helps to tell which that is.
_NAME_HEADINGS = r"na[am]+e?|nom|navn", r"first|given|fore_?name|f_?name|vorname|voornaam|pr[eé]nom"

Result = TypeVar("Result")


class _Weighing(NamedTuple):
    """One group's pairs of distinct records, and the record of each of its rows."""

    weighed: WeighedPairs
    records: DistinctRecords
    record_of_row: np.ndarray


def _require_room(rows: int, features: int, text_bytes: int = 0) -> None:
    purpose = f"comparing {rows:,} rows of {features:,} features"
    require_memory(3 * text_bytes + (300 + 100 * features) * rows, purpose, "split them into smaller groups with by")


class _CodedTable:
    """A source, and any reference behind it. Group g of the reference is numbered g + `count`."""

    def __init__(self, names: list[str], columns: list[pa.Array], offsets: np.ndarray, count: int, seed: int) -> None:
        self.sizes = np.diff(offsets).reshape(-1, count).sum(axis=0)
        _require_room(self.sizes.max(), len(columns), sum(column.nbytes for column in columns))
        self.values, self.cells = coded_fields(columns, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)))
        self.hints = np.array([sum(bool(re.search(each, name.lower())) for each in _NAME_HEADINGS) for name in names])
        self.offsets = offsets
        self.count = count
        self.seed = seed

    def refuse_dates_against_numbers(self, names: list[str]) -> None:
        """A spreadsheet may save dates as counts of days, which would agree with no date of the other list."""
        is_date = ~np.isnan(self.values.days)
        is_number = ~np.isnan(self.values.numbers) & ~is_date
        for name, column in zip(names, self.cells.T, strict=True):
            lists = [each[each >= 0] for each in np.split(column, [self.offsets[self.count]])]
            for dated, other in lists, lists[::-1]:
                has_only_numbers = 2 * is_number[other].sum() > len(other) and not is_date[other].any()
                if has_only_numbers and 2 * is_date[dated].sum() > len(dated):
                    raise UserError(
                        f"column '{name}' has dates in one table and numbers in the other; make both dates, "
                        "as DATE '1899-12-30' + days does for a spreadsheet's, or both years"
                    )

    def rows_of(self, group: int) -> np.ndarray:
        lists = range(group, len(self.offsets) - 1, self.count)
        return np.concatenate([np.arange(*self.offsets[each : each + 2]) for each in lists])

    def weighing(self, group: int) -> _Weighing | None:
        """None if the group has nothing to compare."""
        from duckmine.kernels.records.learning import weighed_pairs
        from duckmine.kernels.records.values import distinct_records, only_used

        values, cells = self.values, self.cells
        if self.count > 1:
            _require_room(self.sizes[group], len(self.hints))  # beside the other groups under way
            values, cells = only_used(values, cells[self.rows_of(group)])
        if not len(values.whole):
            return None
        records, record_of_row = distinct_records(cells, self.offsets[group + 1] - self.offsets[group])
        return _Weighing(weighed_pairs(values, records, self.hints, self.seed), records, record_of_row)

    def each_group(self, work: Callable[[int], Result | None]) -> list[Result]:
        """Gives what `work` finds in each group of two or more rows."""
        groups = np.flatnonzero(self.sizes > 1)
        return [each for each in parallel_groups(work, groups.tolist(), self.sizes[groups]) if each is not None]


def find_record_groups(fields: FieldTexts, offsets: np.ndarray, threshold: float, seed: int) -> Columns:
    """Each row's `duplicate_group` and `similarity`."""
    from duckmine.kernels.records.decisions import record_groups

    table = _CodedTable(fields.names, fields.columns, offsets, len(offsets) - 1, seed)
    numbers = np.zeros(offsets[-1], np.int32)
    similarities = np.full(offsets[-1], np.nan)

    def fill(group: int) -> None:
        if weighing := table.weighing(group):
            groups, best = record_groups(weighing.weighed, threshold)
            sizes = np.bincount(groups, weighing.records.copies * (best > 0))
            ranks = np.argsort(np.argsort(-sizes, kind="stable"))
            rows = slice(*offsets[group : group + 2])
            numbers[rows] = np.where(best > 0, ranks[groups] + 1, 0)[weighing.record_of_row]
            similarities[rows] = np.where(best > 0, best, np.nan)[weighing.record_of_row]

    table.each_group(fill)
    return {"duplicate_group": np.ma.array(numbers, mask=numbers == 0), "similarity": similarities}


class RowLinks(NamedTuple):
    """Pairs of rows, with a level and a weight for each feature. A reference's rows follow the source's."""

    groups: np.ndarray
    rows: np.ndarray
    matches: np.ndarray
    probabilities: np.ndarray
    levels: np.ndarray
    weights: np.ndarray


def find_links(
    lists: list[FieldTexts], offsets: np.ndarray, ids: np.ndarray, threshold: float, one_to_one: bool, seed: int
) -> RowLinks:
    """`lists` are the source and any reference, whose groups have those `offsets` end to end. `ids` sort as ids do."""
    from duckmine.kernels.records.comparing import compare_pairs
    from duckmine.kernels.records.mixture import match_weights
    from duckmine.kernels.records.row_pairs import all_row_pairs, exclusive_row_pairs

    columns = [joined(parts) for parts in zip(*(each.columns for each in lists), strict=True)]
    table = _CodedTable(lists[0].names, columns, offsets, (len(offsets) - 1) // len(lists), seed)

    if len(lists) > 1:
        table.refuse_dates_against_numbers(lists[0].names)

    def link(group: int) -> RowLinks | None:
        if not (weighing := table.weighing(group)):
            return None
        weighed, records, record_of_row = weighing
        pairs = (exclusive_row_pairs if one_to_one else all_row_pairs)(weighed, records, threshold)
        rows = table.rows_of(group)
        rows = rows[np.argsort(record_of_row << 32 | ids[rows])]
        is_reversed = (ids[rows[pairs.first]] > ids[rows[pairs.second]]) & (len(lists) == 1)
        first = rows[np.where(is_reversed, pairs.second, pairs.first)]
        second = rows[np.where(is_reversed, pairs.first, pairs.second)]
        order = np.argsort(ids[first].astype(np.int64) << 32 | ids[second])
        sources = pairs.sources[order]
        levels, shares = compare_pairs(weighed.comparer, pairs.records)
        weights = match_weights(weighed.model, levels, shares)
        groups = np.full(len(order), group, np.int32)
        return RowLinks(
            groups, first[order], second[order], pairs.probabilities[sources], levels[sources], weights[sources]
        )

    no_rows = np.empty(0, np.int32)
    no_cells = np.empty((0, len(columns)), np.uint8)
    no_links = RowLinks(no_rows, no_rows, no_rows, np.empty(0), no_cells, no_cells.astype(np.float32))
    return RowLinks(*map(np.concatenate, zip(no_links, *table.each_group(link), strict=True)))
