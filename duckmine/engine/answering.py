"""Runs the body of a row or summary function on a step's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from duckmine.encode.arrow import Columns, to_batch
from duckmine.encode.groups import Groups, inputs_of, read_inputs, run_body
from duckmine.encode.reference import read_with_reference
from duckmine.engine.input_parts import read_in_parts
from duckmine.engine.piles import by_part, by_pile, in_source_order, placed
from duckmine.engine.remote.proofs import with_proofs
from duckmine.engine.rows import Rows
from duckmine.engine.side_tables import Tables
from duckmine.engine.whole_steps import WholeStep
from duckmine.plan.call import Call
from duckmine.plan.signatures import arguments_for
from duckmine.plan.source import GROUP, ROW
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import Parts, Work


@dataclass
class Answering:
    """`body` needs each group whole. `in_passes`, if there is one, does the same on the `parts` of one group.

    `has_passes(call)` says whether it serves those arguments; by default it serves all.
    """

    body: Callable[..., Columns]
    in_passes: Callable[..., Any] | None
    types: dict[str, str]
    has_passes: Callable[[Call], bool] | None = None

    def works_in_passes(self, call: Call) -> bool:
        return self.in_passes is not None and (self.has_passes is None or self.has_passes(call))

    def can_be_spread(self, call: Call) -> bool:
        return bool(call.by) or (call.teacher is None and self.works_in_passes(call))

    def by_pile(self, call: Call, rows: Rows) -> Iterator[pa.Table]:
        return by_pile(call, rows, self.on_pile, self.on_parts if self.in_passes else None)

    def _run_passes(self, call: Call, tables: Parts) -> tuple[Parts, Any]:
        assert self.in_passes is not None
        parts, example = read_in_parts(call, tables)
        return parts, self.in_passes(**arguments_for(self.in_passes, call, example | {"parts": parts}))

    def on_pile(self, call: Call, rows: Rows) -> pa.Table:
        raise NotImplementedError

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        raise NotImplementedError


def _read(call: Call, table: pa.Table, tables: Tables) -> tuple[dict[str, Any], Groups]:
    data, groups = read_with_reference(call, table, tables["reference"]) if call.teacher else read_inputs(call, table)
    return data | {name: each.beside(data[name], tables) for name, each in inputs_of(call).items()}, groups


class RowAnswering(Answering):
    """Its tables carry `ROW`. `in_passes` gives a function from one part's data to columns."""

    def can_be_spread(self, call: Call) -> bool:
        """With a reference, a row's answer does not depend on the source's other rows."""
        return call.teacher is not None or super().can_be_spread(call)

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        if rows.are_one_part:
            return placed(self.on_pile(call, rows), 1, rows.count)
        tables = rows.parts
        goes_by_part = call.worker_query and call.teacher and not call.by
        unordered = by_part(call, rows, self.on_pile) if goes_by_part else self.by_pile(call, rows)
        answers = in_source_order(unordered, rows.count, self.types)
        return with_proofs(answers, tables) if call.worker_query else answers

    def on_pile(self, call: Call, rows: Rows) -> pa.Table:
        table = rows.table()
        numbers = table[ROW].to_numpy()
        data, groups = _read(call, table, rows.tables)
        del table
        rows.close()
        answers, group_of_answer = run_body(self.body, call, data, groups, self.types)
        if groups.positions is not None:
            numbers = numbers[groups.positions]
        if group_of_answer is not None and len(answers) < len(numbers):
            is_answered = np.bincount(group_of_answer, minlength=len(groups)) > 0
            numbers = numbers[np.repeat(is_answered, groups.sizes)]
        return answers.add_column(0, ROW, pa.array(numbers))

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        parts, answer = self._run_passes(call, tables)
        return parts.each(_answer_part, answer, self.types)


def _answer_part(data: dict[str, Any], answer: Work, types: dict[str, str]) -> pa.Table:
    return pa.table(to_batch({**answer(data), ROW: data[ROW]}, {ROW: "BIGINT", **types}))


class SummaryAnswering(Answering):
    """Its tables carry `GROUP`. `in_passes` gives columns."""

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        return self.on_pile(call, rows) if rows.are_one_part else self.by_pile(call, rows)

    def on_pile(self, call: Call, rows: Rows) -> pa.Table:
        data, groups = _read(call, rows.table(), rows.tables)
        rows.close()
        answers, group_of_answer = run_body(self.body, call, data, groups, self.types)
        numbers = groups.ids[group_of_answer] if call.by else np.zeros(len(answers), np.int32)
        return answers.append_column(GROUP, pa.array(numbers))

    def on_parts(self, call: Call, tables: Parts, group: int) -> Iterable[pa.Table]:
        answers = pa.table(to_batch(self._run_passes(call, tables)[1], self.types))
        return [answers.append_column(GROUP, pa.repeat(group, len(answers)))]


def row_step(returns: Mapping[str, str]) -> Callable[[Callable[[Call, Rows], Columns]], WholeStep]:
    """Declare a step for `plan_rows`. Its body gets whole groups, and gives `ROW` and `returns` in order of `ROW`."""
    return lambda body: WholeStep(body.__name__ + "_step", _RowStep(body, dict(returns)), {ROW: "BIGINT", **returns})


@dataclass
class _RowStep:
    body: Callable[[Call, Rows], Columns]
    types: dict[str, str]

    def __call__(self, call: Call, rows: Rows) -> Columns | Iterator[Columns]:
        if rows.are_one_part:
            return self.body(call, rows)
        return in_source_order(by_pile(call, rows, self._on_pile), rows.count, self.types)

    def _on_pile(self, call: Call, rows: Rows) -> pa.Table:
        return pa.table(to_batch(self.body(call, rows), {ROW: "BIGINT", **self.types}))


def summary_step(
    name: str, body: Callable[..., Columns], returns: Mapping[str, str], in_passes: Work | None = None
) -> WholeStep:
    """A step for `plan_summary`, whose body is like that of a `summary_function`."""
    return WholeStep(name, SummaryAnswering(body, in_passes, dict(returns)), {GROUP: "INTEGER", **returns})
