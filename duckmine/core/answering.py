"""Runs a row or summary function on the collected rows: at once, a few groups at a time, or in passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from duckmine.core.arrow import Columns, to_batch
from duckmine.core.call import Call
from duckmine.core.groups import GROUP, arguments_for, read_inputs, run_body
from duckmine.core.parts import InputParts, Parts, PartsOnDisk
from duckmine.core.rows import ROW, WORKING_COPIES, Rows, deal
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import current_job
from duckmine.runtime.lazy import np, pa


def _piles(call: Call, rows: Rows) -> Iterator[tuple[Rows, int | None]]:
    """Runs of whole groups that fit in memory, or else one large group, which comes with its number."""
    if rows.fits or not call.by:
        yield rows, 0
        return
    tables, sizes = PartsOnDisk.of_rows(rows), np.zeros(0, np.int64)
    for table in tables:
        counts = np.bincount(table[GROUP].to_numpy(), minlength=len(sizes))
        sizes = counts + np.pad(sizes, (0, len(counts) - len(sizes)))
    # A pile ends within this many rows of a multiple of it, and a larger group is alone.
    share = max(1, int(rows.count * current_job().memory_limit / (4 * WORKING_COPIES * rows.size)))
    alone = sizes > share
    starts = (np.diff((sizes.cumsum() - sizes) // share, prepend=-1) > 0) | alone | np.roll(alone, 1)
    first_of_pile = np.maximum.accumulate(np.where(starts, np.arange(len(sizes)), 0))
    piles = deal(tables, lambda table: first_of_pile[table[GROUP].to_numpy()])
    rows.close()
    yield from ((pile, first if alone[first] else None) for first, pile in piles.items())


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
    """`body` works on rows in memory. `in_passes`, if there is one, does the same on `parts`, an `InputParts`."""

    body: Callable[..., Columns]
    in_passes: Callable[..., Any] | None
    types: dict[str, str]

    def _fit_in_passes(self, call: Call, tables: Parts) -> tuple[InputParts, Any]:
        assert self.in_passes is not None
        parts = InputParts(call, tables)
        return parts, self.in_passes(**arguments_for(self.in_passes, call, parts.example | {"parts": parts}))

    def tables(self, call: Call, rows: Rows) -> Iterator[pa.Table]:
        for pile, group in _piles(call, rows):
            if pile.fits or group is None or self.in_passes is None:
                yield self.in_memory(call, pile)
            else:
                with suppress(*[TooFewRows] * bool(call.by)):
                    yield from self.on_parts(call, PartsOnDisk.of_rows(pile), group)

    def in_memory(self, call: Call, rows: Rows) -> pa.Table:
        raise NotImplementedError

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        raise NotImplementedError


class RowAnswering(Answering):
    """Its tables carry `ROW`. `in_passes` gives a function from one part's data to columns."""

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        if rows.fits:
            return _placed(self.in_memory(call, rows), 1, rows.count)
        return in_source_order(self.tables(call, rows), rows.count, self.types)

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
            GROUP, pa.array(groups.ids[group_of_answer] if call.by else np.zeros(len(answers), int))
        )

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        answers = pa.table(to_batch(self._fit_in_passes(call, tables)[1], self.types))
        return [answers.append_column(GROUP, pa.repeat(group, len(answers)))]
