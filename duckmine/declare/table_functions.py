"""The decorators that declare table functions. docs/architecture.md shows how to use them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from duckmine.encode.groups import select_inputs
from duckmine.encode.inputs import ColumnInput, Input
from duckmine.encode.reference import side_tables_of
from duckmine.engine.answering import RowAnswering, SummaryAnswering
from duckmine.engine.placing import plan_added_columns, plan_summary
from duckmine.engine.whole_steps import WholeStep
from duckmine.plan.call import Argument, Call
from duckmine.plan.kinds import ColumnNames, Natural, TableName, common, kind_of_builtin
from duckmine.plan.signatures import arguments_for, arguments_of, declare, kind_of, parameter_names
from duckmine.plan.source import GROUP, ROW
from duckmine.plan.sql import aliased, quote
from duckmine.runtime.parts import Work

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
Finish = Callable[[Call, dict[str, str]], dict[str, str]]
"""Runs while planning, on the result columns as SQL by name. It may reshape them, or refuse the arguments."""

BY = Argument("by", common(ColumnNames()), None)
_SOURCE = Argument("source", TableName())
_PREFIX = Argument("prefix", common(kind_of_builtin(str)), "")
_SEED = Argument("seed", common(copy(kind_of(Natural))), 0)


@dataclass(frozen=True)
class Like:
    """A result column with the type of the column that `argument` names, or a list of that.

    The body gives text, or anything that Arrow can write as text. If the argument is absent, so is the column.
    If it is `learned`, the column is that of the call's reference, where there is one.
    """

    argument: str
    listed: bool = False
    learned: bool = False

    def input_in(self, call: Call) -> Input | None:
        given = call[self.argument]
        return given.in_reference(call) if self.learned and call.teacher else given


Types = Mapping[str, str | Like]


def _sent_back(types: Types, like: str = "VARCHAR") -> dict[str, str]:
    return {name: like + "[]" * kind.listed if isinstance(kind, Like) else kind for name, kind in types.items()}


def _result_columns(call: Call, types: Types, finish: Finish | None) -> dict[str, str]:
    columns = {}
    for name, kind in types.items():
        value = f"answers.{quote(name)}"
        if not isinstance(kind, Like):
            columns[name] = value
        elif (given := kind.input_in(call)) is not None:
            columns[name] = given.in_own_type(value, kind.listed)
    return finish(call, columns) if finish else columns


def _with_common(body: Callable[..., Any], rows: bool, draws: bool) -> list[Argument]:
    """Every function accepts `seed`. It has an effect if the body names it, or `draws` by the call's seed."""
    seed = replace(_SEED, has_effect=draws or "seed" in parameter_names(body))
    shared = [BY, _PREFIX, seed] if rows else [BY, seed]
    own = arguments_of(body, supplied=("call", "groups", "seed"))
    return own + [argument for argument in shared if argument.name not in {each.name for each in own}]


def _checked_arguments(
    body: Work, types: Types, in_passes: Work | None, rows: bool, draws: bool = False
) -> list[Argument]:
    """The arguments of a row or summary function, or a `TypeError` for a declaration that cannot be honoured."""
    arguments = [_SOURCE, *_with_common(body, rows, draws)]
    kinds = {argument.name: argument.kind for argument in arguments}
    orders = sum(kind.orders_the_rows for kind in kinds.values())
    likes = [kind.argument for kind in types.values() if isinstance(kind, Like)]
    unknown = set(parameter_names(in_passes) if in_passes else ()) - {*kinds, "call", "parts"}
    problems = {
        "it names two orders for its rows": orders > 1,
        "parts come in no order, so it cannot have both an order and in_passes": orders and in_passes,
        "Like names no argument that is one column": not all(isinstance(kinds.get(n), ColumnInput) for n in likes),
        f"in_passes has the parameters {sorted(unknown)}, which are no arguments": unknown,
    }
    for problem in filter(problems.get, problems):
        raise TypeError(f"{body.__name__} cannot be declared: {problem}")
    return arguments


def row_function(
    adds: Types, example: str, finish: Finish | None = None, in_passes: Work | None = None
) -> Callable[[Decorated], Decorated]:
    """Declare a function that adds columns to its source. The body gives a value for each row that it gets.

    It gets whole groups. `in_passes` serves a group that does not fit in memory: see `RowAnswering`.
    """

    def decorate(body: Decorated) -> Decorated:
        def plan(call: Call) -> str:
            added = aliased(call.added(_result_columns(call, adds, finish)))
            return plan_added_columns(
                call, step, select_inputs(call), added, answering.can_be_spread(call), side_tables_of(call)
            )

        arguments = _checked_arguments(body, adds, in_passes, rows=True)
        answering = RowAnswering(body, in_passes, _sent_back(adds))
        step = WholeStep(body.__name__, answering, {ROW: "BIGINT", **answering.types})
        declare(body, example, arguments, plan)
        return body

    return decorate


def summary_function(
    returns: Types,
    example: str,
    finish: Finish | None = None,
    in_passes: Work | None = None,
    has_passes: Callable[[Call], bool] | None = None,
    then: Callable[[Call], str] | None = None,
    draws: bool = False,
) -> Callable[[Decorated], Decorated]:
    """Declare a function whose result is a table of its own, for each group. See `Answering` for the passes.

    `then` gives SQL that goes on from the body's answers: see `plan_summary`.
    `draws` says that the function reads `seed` from the call, although the body does not name it.
    """

    def decorate(body: Decorated) -> Decorated:
        def make_step(name: str, types: dict[str, str]) -> WholeStep:
            return WholeStep(name, replace(answering, types=types), {GROUP: "INTEGER", **types})

        def plan(call: Call) -> str:
            are_integers = all((given := like.input_in(call)) and given.travels_as_integer for like in likes)
            step = integer_step if are_integers else text_step
            columns = _result_columns(call, returns, finish)
            further = then(call) if then else ""
            sent, tables = select_inputs(call), side_tables_of(call)
            return plan_summary(call, step, sent, columns, answering.can_be_spread(call), further, tables)

        arguments = _checked_arguments(body, returns, in_passes, rows=False, draws=draws)
        likes = {kind for kind in returns.values() if isinstance(kind, Like)}
        answering = SummaryAnswering(body, in_passes, _sent_back(returns), has_passes)
        text_step = make_step(body.__name__, answering.types)
        integer_step = make_step(body.__name__ + "_of_integers", _sent_back(returns, "BIGINT")) if likes else text_step
        declare(body, example, arguments, plan)
        return body

    return decorate


def sql_function(example: str, rows: bool = False, draws: bool = False) -> Callable[[Decorated], Decorated]:
    """Declare a function whose body returns SQL. It gets `by` if it reads a table, and `prefix` if `rows`.

    `draws` says that the SQL, or a step that it calls, reads `seed` from the call.
    """

    def decorate(body: Decorated) -> Decorated:
        def plan(call: Call) -> str:
            return body(**arguments_for(body, call, {"source": call.source} if "source" in call.values else {}))

        reads_a_table = any(argument.kind.names_a_table for argument in arguments_of(body))
        declare(body, example, _with_common(body, rows, draws) if reads_a_table else arguments_of(body), plan)
        return body

    return decorate
