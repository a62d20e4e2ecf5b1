"""Answers rows that are not at hand: a pile of whole groups at a time, or one large group in passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress

from duckmine.encode.arrow import Columns, to_batch
from duckmine.engine.rows import WORKING_COPIES, Rows, fit_in, split
from duckmine.engine.side_tables import Tables, for_groups_of
from duckmine.engine.spilling import Spilled, SpillFile
from duckmine.plan.call import Call
from duckmine.plan.source import GROUP, ROW
from duckmine.runtime.errors import NeedsAllRows, TooFewRows
from duckmine.runtime.job import checkpoint, current_job
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import MemoryParts, Parts, Room

OnPile = Callable[[Call, Rows], "pa.Table"]
InPasses = Callable[[Call, Parts, int], "Iterable[pa.Table]"]
"""Gets the tables of one group, and its number."""


def by_pile(call: Call, rows: Rows, on_pile: OnPile, in_passes: InPasses | None = None) -> Iterator[pa.Table]:
    """The answers in order of group. `on_pile` runs where its rows lie."""
    memory = rows.parts.room.memory
    piles = list(_piles_of(rows)) if call.by else [(0, rows)]

    def needs_passes(group: int | None, pile: Rows) -> bool:
        return in_passes is not None and group is not None and not (call.by and fit_in(memory, pile.size))

    whole_piles = [pile for group, pile in piles if not needs_passes(group, pile)]
    for pile in whole_piles:
        pile.require_room(memory)
    joined = rows.parts.joined([pile.parts for pile in whole_piles])
    answers = joined.each(_answer_pile, on_pile, call, rows.tables)
    for group, pile in piles:
        if in_passes and group is not None and needs_passes(group, pile):
            with suppress(TooFewRows) if call.by else nullcontext():
                yield from _answer_large_group(call, pile, group, on_pile, in_passes)
        else:
            yield next(answers)


def by_part(call: Call, rows: Rows, on_pile: OnPile) -> Iterator[pa.Table]:
    """The answers of each part alone, for rows whose answers do not depend on each other."""
    return rows.parts.each(_answer_part, on_pile, call, rows.tables)


def _answer_part(table: pa.Table, on_pile: OnPile, call: Call, side_tables: Tables) -> pa.Table:
    return _answer_pile([table], on_pile, call, side_tables)


def _answer_pile(tables: list[pa.Table], on_pile: OnPile, call: Call, side_tables: Tables) -> pa.Table:
    table = pa.concat_tables(tables)
    return on_pile(call, Rows(MemoryParts([table]), len(table), for_groups_of(table, side_tables)))


def _answer_large_group(call: Call, pile: Rows, group: int, on_pile: OnPile, in_passes: InPasses) -> Iterable[pa.Table]:
    """If its rows turn out to rule out passes, they may still fit the caller's memory."""
    try:
        return in_passes(call, pile.parts, group)
    except NeedsAllRows:
        if not fit_in(current_job().memory_limit, pile.size):
            raise
    return [_answer_pile([pile.table()], on_pile, call, pile.tables)]


def _piles_of(rows: Rows) -> Iterator[tuple[int | None, Rows]]:
    """Runs of whole groups that fit in memory, or else one large group, which comes with its number."""
    groups, counts = zip(*rows.parts.map(_group_sizes), strict=True)
    sizes = np.bincount(np.concatenate(groups), np.concatenate(counts)).astype(np.int64)
    room = rows.parts.room
    first_of_pile, is_alone = _plan_piles(sizes, rows.size, room)
    piles = rows.parts.deal(_split_by_pile, first_of_pile)
    rows.close()
    for first, (parts, size) in piles.items():
        pile = Rows(parts, int(sizes[first_of_pile == first].sum()), rows.tables, size)
        if is_alone[first] or fit_in(room.memory, size) or len(piles) == 1:
            yield first if is_alone[first] else None, pile
        else:
            yield from _piles_of(pile)  # its rows are larger than the average


def _group_sizes(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(table[GROUP].to_numpy(), return_counts=True)


def _plan_piles(sizes: np.ndarray, size: int, room: Room) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the first group of its pile, and whether it is so large as to be alone there."""
    # A quarter of what fits, and at least two piles for each slot, so that the slots finish together.
    part_of_all = min(room.memory / (4 * WORKING_COPIES * size), 1 / (2 * room.slots))
    share = max(1, int(sizes.sum() * part_of_all))  # a pile ends within this many rows of a multiple of it
    is_alone = sizes > share
    crosses_a_multiple = np.diff((sizes.cumsum() - sizes) // share, prepend=-1) > 0
    starts_a_pile = crosses_a_multiple | is_alone | np.roll(is_alone, 1)
    return np.maximum.accumulate(np.where(starts_a_pile, np.arange(len(sizes)), 0)), is_alone


def _split_by_pile(table: pa.Table, first_of_pile: np.ndarray) -> dict[int, pa.Table]:
    return split(table, first_of_pile[table[GROUP].to_numpy()])


def placed(answers: pa.Table, first: int, count: int) -> Columns:
    """The answers for the `count` rows from number `first`, in order. A row that has none gets NULL."""
    numbers = np.arange(first, first + count)
    answered = answers[ROW].to_numpy()
    answers = answers.drop_columns(ROW)
    if not np.array_equal(answered, numbers):
        answer_of_row = np.full(count, -1)
        answer_of_row[answered - first] = np.arange(len(answered))
        answers = answers.take(pa.array(answer_of_row, mask=answer_of_row < 0))
    return {ROW: numbers} | dict(zip(answers.column_names, answers.columns, strict=True))


def in_source_order(answers: Iterable[pa.Table], count: int, types: dict[str, str]) -> Iterator[Columns]:
    """Answers that carry `ROW`, in any order and too many to hold, as pieces of consecutive rows."""
    span = min(max(current_job().memory_limit // 1024, 2048), 2**20)
    file = SpillFile()
    shares = defaultdict[int, list[Spilled]](list)
    for table in answers:
        for piece, share in split(table, (table[ROW].to_numpy() - 1) // span).items():
            shares[piece].append(file.write(share))
    empty = pa.table(to_batch(dict.fromkeys([ROW, *types], ()), {ROW: "BIGINT", **types}))
    for start in range(0, count, span):
        checkpoint()
        tables = [share.read() for share in shares.pop(start // span, [])]
        yield placed(pa.concat_tables(tables or [empty]), start + 1, min(span, count - start))
