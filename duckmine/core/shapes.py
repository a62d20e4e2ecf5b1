"""The decorators that declare table functions. docs/architecture.md shows how to use them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

from duckmine.core.answering import RowAnswering, SummaryAnswering
from duckmine.core.call import Call
from duckmine.core.cluster_files import PROOF, from_piece, proof
from duckmine.core.collecting import WholeStep
from duckmine.core.declaration import Argument, arguments_of, declare, kind_of
from duckmine.core.groups import GROUP, arguments_for, select_inputs
from duckmine.core.holding import TICKET, collect
from duckmine.core.kinds import ColumnNames, Natural, TableName, common, kind_of_builtin
from duckmine.core.rows import ROW
from duckmine.core.sql import aliased, literal, quote, struct, template

Body = TypeVar("Body", bound=Callable[..., Any])
Finish = Callable[[Call, dict[str, str]], dict[str, str]]
"""Runs while planning, on the result columns as SQL by name. It may reshape them, or refuse the arguments."""

_SOURCE = Argument("source", TableName())
_BY = Argument("by", common(ColumnNames()), None)
_PREFIX = Argument("prefix", common(kind_of_builtin(str)), "")
_SEED = Argument("seed", common(copy(kind_of(Natural))), 0)


@dataclass(frozen=True)
class Like:
    """A result column with the type of the column that `argument` names, or a list of that; the body gives text.

    If the argument is absent, so is the result column.
    """

    argument: str
    listed: bool = False


Types = Mapping[str, str | Like]


def _transport_types(types: Types, like: str = "VARCHAR") -> dict[str, str]:
    return {name: like + "[]" * kind.listed if isinstance(kind, Like) else kind for name, kind in types.items()}


def _result_columns(call: Call, types: Types, finish: Finish | None) -> dict[str, str]:
    columns = {}
    for name, kind in types.items():
        value = f"answers.{quote(name)}"
        if not isinstance(kind, Like):
            columns[name] = value
        elif (labels := call[kind.argument]) is not None:
            columns[name] = f"{value}::{labels.column.type}{'[]' * kind.listed}"
    return finish(call, columns) if finish else columns


def _with_common(body: Callable[..., Any], rows: bool) -> list[Argument]:
    shared = [_BY, _PREFIX, _SEED] if rows else [_BY, _SEED]
    own = arguments_of(body, supplied=("call", "groups", "seed"))
    return own + [argument for argument in shared if argument.name not in {each.name for each in own}]


def grouped_rows(call: Call, relation: str) -> tuple[str, str]:
    """A CTE named `__duckmine_groups` of the distinct groups, and `relation` joined to their numbers, `GROUP`."""
    keys = call.keys.rstrip(", ")
    groups = template("groups", keys=keys, relation=relation)
    numbered = (
        f"(SELECT source.*, keys.{GROUP} FROM {relation} source "
        f"JOIN __duckmine_groups keys ON {call.same_group('source', 'keys')})"
    )
    return f"__duckmine_groups AS MATERIALIZED ({groups})", numbered


def plan_rows(
    call: Call, step: WholeStep, sent: dict[str, str], result: Callable[[str], str], context: str = "NULL"
) -> str:
    """The source beside the step's answers, which are one for each row, in order, and carry `ROW`.

    The step is sent `sent`, with `ROW` and, under `by`, `GROUP`. `result` gives the select list from SQL for
    the source's own columns; the step's are `answers.<name>`.
    """
    source, ctes, sent = f"SELECT row_number() OVER () AS {ROW}, * FROM {call.source.sql}", "", {**sent, ROW: ROW}
    if call.by:
        groups, relation = grouped_rows(call, "__duckmine_source")
        ctes, answers, hidden = f", {groups}", step.sql(call, relation, {**sent, GROUP: GROUP}, context), ROW
    else:
        # Collecting on the way in lets DuckDB store only the columns that the caller goes on to use.
        source = f"SELECT *, {collect(call, sent)} FROM ({source})"
        answers, hidden = step.answers(call, "__duckmine_source", context, ROW), f"{ROW}, {TICKET}"
    return template(
        "row_function",
        source=source,
        ctes=ctes,
        order="" if call.settings["keeps_order"] else f"ORDER BY {ROW} ASC",
        answers=answers,
        result=result(f"source.* EXCLUDE ({hidden})"),
        misaligned=literal(f"{call.function}: internal error, please report it (answers are out of order)."),
    )


def beside_answers(call: Call, relation: str, answers: str, added: str, sent: Iterable[str]) -> str:
    """`relation`, which is the source's rows in order, with `added` from a cluster's `answers` with their proofs."""
    changed = literal(f"{call.function}: the files changed while they were read; run the query again.")
    return template(
        "beside_answers",
        relation=relation,
        answers=answers,
        added=added,
        changed=changed,
        proof=proof(call, sent, on_worker=False),
    )


def _answers_on_cluster(call: Call, step: WholeStep, sent: dict[str, str]) -> str:
    return step.sql_on_cluster(call, from_piece(sent | {GROUP: GROUP} if call.by else sent), bool(call.by))


def _plan_rows_on_cluster(call: Call, step: WholeStep, added: str) -> str:
    ctes = f"WITH {grouped_rows(call, call.source.sql)[0]} " if call.by else ""
    sent = select_inputs(call)
    answers = _answers_on_cluster(call, step, sent | {ROW: ROW, PROOF: proof(call, sent.values(), on_worker=True)})
    return f"{ctes}FROM ({beside_answers(call, call.source.sql, answers, added, sent.values())})"


def row_function(
    adds: Types, example: str, finish: Finish | None = None, in_passes: Callable[..., Any] | None = None
) -> Callable[[Body], Body]:
    """Declare a function that adds columns to its source. The body gives a value for each row that it gets.

    `in_passes` serves rows that do not fit in memory: see `RowAnswering`.
    """

    def decorate(body: Body) -> Body:
        def plan(call: Call) -> str:
            added = aliased(call.added(_result_columns(call, adds, finish)))
            if call.aligns_on_cluster and answering.can_be_spread(call):
                return _plan_rows_on_cluster(call, step, added)
            return plan_rows(call, step, select_inputs(call), lambda source: f"{source}, {added}")

        types = _transport_types(adds)
        answering = RowAnswering(body, in_passes, types)
        step = WholeStep(body.__name__, answering, {ROW: "BIGINT", **types})
        declare(body, example, [_SOURCE, *_with_common(body, rows=True)], plan)
        return body

    return decorate


def plan_summary(call: Call, step: WholeStep, sent: dict[str, str], columns: dict[str, str]) -> str:
    """The step's answers, which carry `GROUP`, behind their group columns. `columns` refer to `answers.<name>`."""
    call.check_summary(columns)
    groups, relation = grouped_rows(call, "__duckmine_source") if call.by else ("", call.source.sql)
    if call.on_cluster and isinstance(step.body, SummaryAnswering) and step.body.can_be_spread(call):
        answers = _answers_on_cluster(call, step, sent)
    elif call.by:
        answers = step.sql(call, relation, {name: f"__duckmine_sent.{quote(name)}" for name in sent} | {GROUP: GROUP})
    else:
        answers = step.sql(call, relation, sent)
    if not call.by:
        return f"SELECT {aliased(columns)} FROM ({answers}) answers"
    source = f"SELECT {call.keys}{struct(sent)} AS __duckmine_sent FROM {call.source.sql}"
    return template("summary_by_group", source=source, groups=groups, answers=answers, columns=aliased(columns))


def summary_function(
    returns: Types,
    example: str,
    finish: Finish | None = None,
    in_passes: Callable[..., Any] | None = None,
    has_passes: Callable[[Call], bool] | None = None,
) -> Callable[[Body], Body]:
    """Declare a function whose result is a table of its own, for each group. See `Answering` for the passes."""

    def decorate(body: Body) -> Body:
        likes = {kind.argument for kind in returns.values() if isinstance(kind, Like)}

        def make_step(name: str, types: dict[str, str]) -> WholeStep:
            return WholeStep(name, SummaryAnswering(body, in_passes, types, has_passes), {GROUP: "INTEGER", **types})

        def plan(call: Call) -> str:
            integers = all(call[name] and call[name].travels_as_integer for name in likes)
            step = integer_step if integers else text_step
            return plan_summary(call, step, select_inputs(call), _result_columns(call, returns, finish))

        text_step = integer_step = make_step(body.__name__, _transport_types(returns))
        if likes:
            integer_step = make_step(body.__name__ + "_of_integers", _transport_types(returns, "BIGINT"))
        declare(body, example, [_SOURCE, *_with_common(body, rows=False)], plan)
        return body

    return decorate


def sql_function(example: str, rows: bool = False) -> Callable[[Body], Body]:
    """Declare a function whose body returns SQL. It gets `by` if it reads a table, and `prefix` if `rows`."""

    def decorate(body: Body) -> Body:
        arguments = _with_common(body, rows)
        if not any(isinstance(argument.kind, TableName) for argument in arguments):
            arguments = arguments_of(body)

        def plan(call: Call) -> str:
            return body(**arguments_for(body, call, {}))

        declare(body, example, arguments, plan)
        return body

    return decorate
