"""Exact counts of a column's values. Beyond memory they are taken a stretch of keys at a time, in ascending order."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from duckmine.column_profiles.sending import Profiled, ProfiledRows
from duckmine.encode.arrow import one_array
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts, unchanged

ENDS = 5
_STRETCHES_IN_MEMORY = 32
_MOST_STRETCHES = 2**20
_KEYS_TO_CUT_BY = 64  # from each part


class Stretch(NamedTuple):
    """Distinct keys in ascending order, the rows that have each, and their texts if the column has any."""

    keys: np.ndarray
    counts: np.ndarray
    texts: pa.Array | None = None


class Value(NamedTuple):
    """A number, or a text, with the rows that have it."""

    value: Any
    rows: int


@dataclass
class ValueTally:
    """`lowest` and `highest` have the `ENDS` most extreme values, from the outside in. Text has only the first."""

    rows: int
    present: int
    distinct: int
    lowest: list[Value]
    highest: list[Value]
    middle: list[Any]
    commonest: Value | None


def present_keys(keys: pa.ChunkedArray) -> np.ndarray:
    """A copy, without NULL and NaN, and with 0 for -0."""
    values = keys.drop_null().to_numpy()
    return values[~np.isnan(values)] + 0.0 if values.dtype.kind == "f" else values.copy()


def stretch_of(table: pa.Table, column: Profiled) -> Stretch:
    keys = present_keys(table[column.keys])
    if column.column.is_boolean:
        trues = np.count_nonzero(keys)
        counts = np.array([len(keys) - trues, trues])
        return Stretch(np.flatnonzero(counts), counts[counts > 0])
    keys.sort()
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    return _with_texts(keys[starts], np.diff(starts, append=len(keys)), table, column)


def _with_texts(keys: np.ndarray, counts: np.ndarray, table: pa.Table, column: Profiled) -> Stretch:
    if not column.has_texts:
        return Stretch(keys, counts)
    texts = table[column.texts].cast(pa.large_string())
    return Stretch(keys, counts, one_array(texts.take(pc.index_in(pa.array(keys), table[column.keys]))))


def tally_of(stretches: Iterable[Stretch], rows: int, present: int) -> ValueTally:
    """`present` counts the rows that have a value, so that the median can be known when it passes."""
    tally = ValueTally(rows, present, 0, [], [], [], None)
    passed = 0
    for stretch in filter(lambda stretch: len(stretch.keys), stretches):
        tally.distinct += len(stretch.keys)
        if stretch.texts is None:
            _add_numbers(tally, stretch, passed)
        else:
            _add_texts(tally, stretch.texts, stretch.counts)
        passed += stretch.counts.sum()
    return tally


def _add_numbers(tally: ValueTally, stretch: Stretch, passed: int) -> None:
    def values_at(places: Any) -> list[Value]:
        return list(map(Value, stretch.keys[places].tolist(), stretch.counts[places].tolist()))

    tally.lowest = (tally.lowest + values_at(slice(ENDS)))[:ENDS]
    tally.highest = (values_at(slice(-ENDS, None))[::-1] + tally.highest)[:ENDS]
    _keep_commoner(tally, values_at([stretch.counts.argmax()])[0])
    reached = passed + stretch.counts.cumsum()
    for rank in ((tally.present - 1) // 2, tally.present // 2):
        if passed <= rank < reached[-1]:
            tally.middle.append(stretch.keys[np.searchsorted(reached, rank, side="right")].item())


def _add_texts(tally: ValueTally, texts: pa.Array, counts: np.ndarray) -> None:
    least, greatest = (Value(each.as_py(), 0) for each in pc.min_max(texts).values())
    tally.lowest = [min([least, *tally.lowest])]
    tally.highest = [max([greatest, *tally.highest])]
    most = counts.max()
    _keep_commoner(tally, Value(pc.min(texts.filter(counts == most)).as_py(), int(most)))


def _keep_commoner(tally: ValueTally, candidate: Value) -> None:
    """Of two that are as common, the lower stays."""
    tally.commonest = min(filter(None, [tally.commonest, candidate]), key=lambda each: (-each.rows, each.value))


def digest_of(keys: pa.ChunkedArray) -> bytes:
    """Equal for two columns that agree in every row."""
    digest = hashlib.sha256(pc.is_null(keys, nan_is_null=True).to_numpy())
    values = present_keys(keys)
    fits_a_double = values.dtype.kind == "f" or np.abs(values).max(initial=0) < 2**53
    digest.update((values.astype(np.float64) if fits_a_double else values).data)
    return digest.digest()


class _PartCount(NamedTuple):
    """Of one column in one part: the rows with a value, the bytes of its distinct values, and some of their keys."""

    present: int
    size: int
    keys: np.ndarray


def stretches_in_passes(parts: Parts, profiled: list[Profiled]) -> Iterator[tuple[Profiled, int, Iterator[Stretch]]]:
    """Each column in turn, with the rows that have a value, and its stretches. All columns share the two passes."""
    part_counts = list(zip(*parts.map(_count_part), strict=True))
    cuts = [_cuts(own, parts.room.memory) for own in part_counts]
    piles = parts.deal(_deal_stretches, cuts)
    for place, numbers in groupby(piles, lambda number: number // _MOST_STRETCHES):
        column = profiled[place]
        stretches = (_merged(piles[number].parts, column) for number in numbers)
        yield column, sum(counted.present for counted in part_counts[place]), stretches


def _count_part(sent: ProfiledRows) -> list[_PartCount]:
    part_counts = []
    for column in sent.profiled:
        keys, counts, texts = stretch_of(sent.table, column)
        size = keys.nbytes + counts.nbytes + (0 if texts is None else texts.nbytes)
        part_counts.append(_PartCount(int(counts.sum()), size, keys[:: len(keys) // _KEYS_TO_CUT_BY + 1].copy()))
    return part_counts


def _cuts(part_counts: tuple[_PartCount, ...], memory: int) -> np.ndarray:
    """The keys at which the column's second and later stretches begin."""
    count = sum(counted.size for counted in part_counts) * _STRETCHES_IN_MEMORY // memory + 1
    keys = np.unique(np.concatenate([counted.keys for counted in part_counts]))
    return np.unique(keys[np.arange(1, count) * len(keys) // count])


def _deal_stretches(sent: ProfiledRows, cuts: list[np.ndarray]) -> dict[int, pa.Table]:
    shares = {}
    for column in sent.profiled:
        keys, counts, texts = stretch_of(sent.table, column)
        table = pa.table({column.keys: keys, "counts": counts} | ({} if texts is None else {column.texts: texts}))
        bounds = [0, *np.searchsorted(keys, cuts[column.place]), len(keys)]
        for number, (start, stop) in enumerate(pairwise(bounds)):
            shares[column.place * _MOST_STRETCHES + number] = table.take(np.arange(start, stop))
    return shares


def _merged(shares: Parts, column: Profiled) -> Stretch:
    table = pa.concat_tables(shares.each(unchanged))
    keys, places = np.unique(table[column.keys].to_numpy(), return_inverse=True)
    return _with_texts(keys, np.bincount(places, table["counts"].to_numpy()).astype(np.int64), table, column)
