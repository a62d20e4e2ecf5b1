"""Runs a row or summary function on the collected rows: at once, a few groups at a time, or in passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from duckmine.core.arrow import Columns, to_batch
from duckmine.core.call import Call
from duckmine.core.cluster_files import RemoteRows, with_proofs
from duckmine.core.groups import GROUP, arguments_for, read_inputs, run_body
from duckmine.core.parts import InputParts, Parts, PartsOnDisk
from duckmine.core.rows import ROW, WORKING_COPIES, Rows, deal
from duckmine.runtime.errors import NeedsAllRows, TooFewRows
from duckmine.runtime.job import current_job
from duckmine.runtime.lazy import np, pa


def piles_of(call: Call, rows: Rows) -> Iterator[tuple[Rows, int | None]]:
    """Runs of whole groups that fit in memory, or else one large group, which comes with its number."""
    if rows.fits or not call.by:
        yield rows, 0
        return
    tables = PartsOnDisk.of_rows(rows)
    sizes, size = _measure_groups(tables)
    first_of_pile, alone = _plan_piles(sizes, size, current_job().memory_limit)
    piles = deal(tables, lambda table: _pile_of_rows(table, first_of_pile))
    rows.close()
    for first, pile in piles.items():
        if alone[first] or pile.fits or len(piles) == 1:
            yield pile, first if alone[first] else None
        else:
            yield from piles_of(call, pile)  # its rows are larger than the average


def _group_sizes(table: pa.Table) -> tuple[np.ndarray, np.ndarray, int]:
    return *np.unique(table[GROUP].to_numpy(), return_counts=True), table.nbytes


def _measure_groups(tables: Parts) -> tuple[np.ndarray, int]:
    """Each group's number of rows, and the bytes of all."""
    groups, counts, sizes = zip(*tables.map(_group_sizes), strict=True)
    return np.bincount(np.concatenate(groups), np.concatenate(counts)).astype(np.int64), sum(sizes)


def _plan_piles(sizes: np.ndarray, size: int, memory: int) -> tuple[np.ndarray, np.ndarray]:
    """For each group, the first group of its pile, and whether it is so large as to be alone there."""
    # A pile ends within this many rows of a multiple of it.
    share = max(1, int(sizes.sum()) * memory // (4 * WORKING_COPIES * size))
    alone = sizes > share
    starts = (np.diff((sizes.cumsum() - sizes) // share, prepend=-1) > 0) | alone | np.roll(alone, 1)
    return np.maximum.accumulate(np.where(starts, np.arange(len(sizes)), 0)), alone


def _pile_of_rows(table: pa.Table, first_of_pile: np.ndarray) -> np.ndarray:
    return first_of_pile[table[GROUP].to_numpy()]


def _placed(answers: pa.Table, first: int, count: int) -> Columns:
    """The answers for the `count` rows from number `first`, in order. A row that has none gets NULL."""
    numbers, own = np.arange(first, first + count), answers[ROW].to_numpy()
    answers = answers.drop_columns(ROW)
    if not np.array_equal(own, numbers):
        answer_of_row = np.full(count, -1)
        answer_of_row[own - first] = np.arange(len(own))
        answers = answers.take(pa.array(answer_of_row, mask=answer_of_row < 0))
    return {ROW: numbers} | dict(zip(answers.column_names, answers.columns, strict=True))


def in_source_order(answers: Iterable[pa.Table], count: int, types: dict[str, str]) -> Iterator[Columns]:
    """Answers that carry `ROW`, in any order and too many to hold, as runs of consecutive rows."""
    span = min(max(current_job().memory_limit // 1024, 2048), 2**20)
    piles = deal(answers, lambda table: (table[ROW].to_numpy() - 1) // span)
    empty = to_batch(dict.fromkeys([ROW, *types], ()), {ROW: "BIGINT", **types})
    for start in range(0, count, span):
        pile = piles.pop(start // span, Rows([]))
        yield _placed(pa.Table.from_batches([*pile.batches(), empty]), start + 1, min(span, count - start))


@dataclass
class Answering:
    """`body` works on rows in memory. `in_passes`, if there is one, does the same on `parts`, an `InputParts`.

    `has_passes(call)` says whether it serves those arguments; by default it serves all.
    """

    body: Callable[..., Columns]
    in_passes: Callable[..., Any] | None
    types: dict[str, str]
    has_passes: Callable[[Call], bool] | None = None

    def works_in_passes(self, call: Call) -> bool:
        return self.in_passes is not None and (self.has_passes is None or self.has_passes(call))

    def can_be_spread(self, call: Call) -> bool:
        return bool(call.by) or self.works_in_passes(call)

    def _fit_in_passes(self, call: Call, tables: Parts) -> tuple[InputParts, Any]:
        assert self.in_passes is not None
        parts = InputParts(call, tables)
        return parts, self.in_passes(**arguments_for(self.in_passes, call, parts.example | {"parts": parts}))

    def tables(self, call: Call, rows: Rows) -> Iterator[pa.Table]:
        if isinstance(rows, RemoteRows):
            yield from self._piles_on_cluster(call, rows) if call.by else self._whole_on_cluster(call, rows)
            return
        for pile, group in piles_of(call, rows):
            if pile.fits or group is None or self.in_passes is None:
                yield self.in_memory(call, pile)
            else:
                yield from self._group_in_passes(call, PartsOnDisk.of_rows(pile), group)

    def _group_in_passes(self, call: Call, tables: Parts, group: int) -> Iterator[pa.Table]:
        with suppress(TooFewRows) if call.by else nullcontext():
            yield from self.on_parts(call, tables, group)

    def _whole_on_cluster(self, call: Call, rows: RemoteRows) -> Iterable[pa.Table]:
        """If the rows turn out to rule out passes, they come to the client, provided that they fit there."""
        try:
            return self.on_parts(call, rows.parts, 0)
        except NeedsAllRows:
            if sum(rows.parts.map(attrgetter("nbytes"))) * WORKING_COPIES > current_job().memory_limit:
                raise
        return [self._answer_pile(list(rows.parts), call)]

    def _piles_on_cluster(self, call: Call, rows: RemoteRows) -> Iterator[pa.Table]:
        """Each pile moves to one worker, except a group that is too large for it and can be done in passes."""
        (sizes, size), memory = _measure_groups(rows.parts), rows.session.job.memory_limit
        # About two piles for each slot, so that the slots finish together.
        first_of_pile, alone = _plan_piles(sizes, size, min(memory, 2 * WORKING_COPIES * size // rows.session.slots))
        in_passes = alone & (sizes / sizes.sum() * size * WORKING_COPIES > memory) & self.works_in_passes(call)
        piles = rows.parts.deal(_pile_of_rows, first_of_pile)
        whole = rows.parts.joined([pile for first, pile in piles.items() if not in_passes[first]])
        answers = iter(whole.derive(self._answer_pile, call))
        for first, pile in piles.items():
            yield from self._group_in_passes(call, pile, first) if in_passes[first] else [next(answers)]

    def _answer_pile(self, tables: list[pa.Table], call: Call) -> pa.Table:
        return self.in_memory(call, Rows.of_tables(tables))

    def in_memory(self, call: Call, rows: Rows) -> pa.Table:
        raise NotImplementedError

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        raise NotImplementedError


class RowAnswering(Answering):
    """Its tables carry `ROW`. `in_passes` gives a function from one part's data to columns."""

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        if rows.fits:
            return _placed(self.in_memory(call, rows), 1, rows.count)
        answers = in_source_order(self.tables(call, rows), rows.count, self.types)
        return with_proofs(answers, rows) if isinstance(rows, RemoteRows) else answers

    def in_memory(self, call: Call, rows: Rows) -> pa.Table:
        table = rows.table()
        numbers = table[ROW].to_numpy()
        data, groups = read_inputs(call, table)
        del table
        rows.close()
        answers, group_of_answer = run_body(self.body, call, data, groups, self.types)
        numbers = numbers if groups.positions is None else numbers[groups.positions]
        if group_of_answer is not None and len(answers) < len(numbers):
            numbers = numbers[np.repeat(np.bincount(group_of_answer, minlength=len(groups)) > 0, groups.sizes)]
        return answers.add_column(0, ROW, pa.array(numbers))

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        parts, answer = self._fit_in_passes(call, tables)
        return parts.answers(answer, self.types)


class SummaryAnswering(Answering):
    """Its tables carry `GROUP`. `in_passes` gives columns."""

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        return self.in_memory(call, rows) if rows.fits else self.tables(call, rows)

    def in_memory(self, call: Call, rows: Rows) -> pa.Table:
        data, groups = read_inputs(call, rows.table())
        rows.close()
        answers, group_of_answer = run_body(self.body, call, data, groups, self.types)
        return answers.append_column(
            GROUP, pa.array(groups.ids[group_of_answer] if call.by else np.zeros(len(answers), np.int32))
        )

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        answers = pa.table(to_batch(self._fit_in_passes(call, tables)[1], self.types))
        return [answers.append_column(GROUP, pa.repeat(group, len(answers)))]
