"""Declares the functions that describe a model, such as `coefficients`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from duckmine.declare.steps import Rows, WholeStep, plan_summary
from duckmine.declare.table_functions import BY, Decorated
from duckmine.encode.arrow import Columns
from duckmine.models.format.reading import ModelSource, ModelTable, read_models, read_stacks
from duckmine.models.model import Model
from duckmine.plan.call import Argument, Call
from duckmine.plan.signatures import arguments_of, declare, kind_of
from duckmine.plan.source import GROUP
from duckmine.plan.sql import quote
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.side_by_side import parallel_groups

PREDICTED = "PREDICTED"
"""The type of a result column that the body gives as text, and that gets the type of the model's predictions."""

SHARES = "MAP(VARCHAR, DOUBLE)"
"""The type of a result column that the body gives as lists of pairs of a class and its share."""

BY_IS_INFERRED = "by_is_inferred"

_SENT_BACK_AS = {PREDICTED: "VARCHAR", SHARES: "STRUCT(key VARCHAR, value DOUBLE)[]"}


def several_rows(table: ModelTable, count: int) -> UserError:
    names = [column.name for column in table.group_columns]
    remedy = f"pass by := {names}, as in training, or keep one" if names else "keep one"
    return UserError(f"the model {table.name!r} has {count:,} rows where one is expected; {remedy}")


def by_model_groups(call: Call) -> Call:
    """The call, with the model's group columns as `by` unless it names others."""
    if call.by:
        return call
    return replace(call, values=call.values | {"by": [column.name for column in call["model"].group_columns]})


def by_shared_groups(call: Call, model: ModelTable) -> Call:
    """The call, with the model's group columns that the source has too as `by`, unless it has one.

    A model table of one row then still serves every row.
    """
    if call.values["by"] is not None:
        return call
    shared = model.groups_shared_with(call.table)
    return replace(call, values=call.values | {"by": shared}, settings=call.settings | {BY_IS_INFERRED: True})


def _table_and_groups(call: Call, rows: Rows) -> tuple[pa.Table, np.ndarray]:
    table = rows.table()
    groups = table[GROUP].to_numpy() if call.by else np.zeros(len(table), int)
    if (most := int(np.bincount(groups).max())) > 1:
        raise several_rows(call["model"], most)
    return table, groups


def each_stack(call: Call, rows: Rows, answer: Callable[[Model], Columns]) -> Columns:
    """Gathers `answer(model)` for each stack of models, group after group and with `GROUP`.

    A column of the answer has a row for each member of the stack, or else is shared by all.
    """
    table, groups = _table_and_groups(call, rows)
    pieces = defaultdict(list)
    for members, model in read_stacks(call["model"], table):
        checkpoint()
        own = {GROUP: groups[members, None], **answer(model)}
        arrays = (np.array(each, object) if isinstance(each, list) else each for each in own.values())
        for name, column in zip(own, np.broadcast_arrays(*arrays), strict=True):
            pieces[name].append(column.ravel())
    order = np.concatenate(pieces[GROUP]).argsort(kind="stable")
    return {name: np.concatenate(column)[order] for name, column in pieces.items()}


def each_model(call: Call, rows: Rows, names: Iterable[str], answer: Callable[[Model, int], Columns | None]) -> Columns:
    """The columns of those `names` from `answer(model, its row)`, group after group and with `GROUP`."""
    table, groups = _table_and_groups(call, rows)
    models = read_models(call["model"], table)
    columns: dict[str, list[Any]] = {name: [] for name in (GROUP, *names)}
    order = np.argsort(groups).tolist()
    answers = parallel_groups(lambda index: answer(models[index], index), order, [models[each].rows for each in order])
    for index, own in zip(order, answers, strict=True):
        if own is not None:
            for name in names:
                columns[name] += own[name].tolist() if hasattr(own[name], "tolist") else own[name]
            columns[GROUP] += [groups[index]] * (len(columns[name]) - len(columns[GROUP]))
    return columns


def _in_its_type(answer: str, kind: str, model: ModelTable) -> str:
    if kind == PREDICTED:
        return f"{answer}::{model.prediction_type}"
    return f"map_from_entries({answer})" if kind == SHARES else answer


def model_function(
    returns: Mapping[str, str], example: str, takes_stacks: bool = False
) -> Callable[[Decorated], Decorated]:
    """The body gets one group's `model`, and gives a table. Results start with the model's group columns."""

    def decorate(body: Decorated) -> Decorated:
        options = arguments_of(body, supplied=("model",))

        def run(call: Call, rows: Rows) -> Columns:
            values = [call[each.name] for each in options]
            if takes_stacks:
                return each_stack(call, rows, lambda model: body(model, *values))
            return each_model(call, rows, returns, lambda model, _: body(model, *values))

        def plan(call: Call) -> str:
            model, call = call["model"], by_model_groups(call)
            answers = {name: _in_its_type(f"answers.{quote(name)}", kind, model) for name, kind in returns.items()}
            return plan_summary(call, step, model.sent, answers)

        sent_back = {name: _SENT_BACK_AS.get(kind, kind) for name, kind in returns.items()}
        step = WholeStep(body.__name__, run, {GROUP: "INTEGER", **sent_back})
        arguments = [Argument("model", kind_of(ModelSource)), *options, BY]
        declare(body, example, arguments, plan)
        return body

    return decorate
