"""The plan and the step of `importance`. The models are its rows, and any reference is a side table."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare.steps import Rows, plan_summary, split, whole_step
from duckmine.encode.arrow import Columns
from duckmine.models.applying.describing import by_model_groups, each_model
from duckmine.models.applying.group_matching import Owners, group_texts, sent_groups
from duckmine.models.applying.permutation_importance import features_and_targets, permutation_importance
from duckmine.models.format.reading import ModelName, ModelTable
from duckmine.models.inputs.new_rows import SentColumns
from duckmine.models.model import Model
from duckmine.plan.call import LAST, Call
from duckmine.plan.kinds import TableName
from duckmine.plan.matching import Pair
from duckmine.plan.queries import read_as_they_are
from duckmine.plan.schema import Table
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.lazy import np

_OWN = {"feature": "VARCHAR", "importance": "DOUBLE"}
_BY_PERMUTATION = _OWN | {"loss_increase": "DOUBLE", "std_error": "DOUBLE"}


class _HeldOut(TableName):
    position = LAST


class _Weighed(ModelName):
    """`by` comes before `reference`, and so gets a table's name that is passed by position."""

    def check(self, name: str, value: Any, call: Call) -> ModelTable:
        model, second = super().check(name, value, call), call.values["by"]
        if isinstance(second, str) and not model.find(second) and call.values["reference"] is None:
            raise UserError(f"by names {second!r}, which is no group of the model; pass reference := {second!r}")
        return model


HeldOut = Annotated[Table, _HeldOut()]
WeighedModel = Annotated[ModelTable, _Weighed()]


def _own_importance(model: Model, _: int) -> Columns:
    values = model.method.importance(model)
    order = np.argsort(-values, kind="stable")
    return {"feature": [model.names[index] for index in order], "importance": values[order] / (values.sum() or 1)}


@whole_step({GROUP: "INTEGER", **_OWN})
def _importance(call: Call, rows: Rows) -> Columns:
    return each_model(call, rows, _OWN, _own_importance)


def _group_pairs(call: Call) -> list[Pair]:
    """Only columns that the reference has tell its rows apart. Another, such as a version, tells only models apart."""
    return [Pair(own, column, "the model") for column in call.by if (own := call["reference"].find(column.name))]


@whole_step({GROUP: "INTEGER", **_BY_PERMUTATION})
def _permuted(call: Call, rows: Rows) -> Columns:
    keys = rows.table()["group"].combine_chunks().dictionary_encode()
    reference = rows.tables["reference"]
    rows_of_key = split(reference, Owners(_group_pairs(call), keys.dictionary.to_pylist())(reference))

    def answer(model: Model, index: int) -> Columns | None:
        own = rows_of_key.get(keys.indices[index].as_py(), reference[:0])
        try:
            return permutation_importance(call.function, call["reference"], call["model"], model, own, call["seed"])
        except TooFewRows:
            if not call.by:
                raise
        return None

    return each_model(call, rows, _BY_PERMUTATION, answer)


def plan_importance(call: Call, reference: Table | None) -> str:
    model, call = call["model"], by_model_groups(call)
    if reference is None:
        return plan_summary(call, _importance, model.sent, {name: f"answers.{name}" for name in _OWN})
    pairs = [pair for pair in _group_pairs(call) if pair.reading]
    columns = SentColumns(call.function, reference, features_and_targets(reference, model))
    of_rows = sent_groups([pair.new for pair in pairs]) | columns.always
    tables = {"reference": SideTable.of(f"(SELECT {read_as_they_are(of_rows)} FROM {reference.sql})", *of_rows)}
    sent = model.sent | {"group": group_texts([pair.known for pair in pairs])}
    return plan_summary(call, _permuted, sent, {name: f"answers.{name}" for name in _BY_PERMUTATION}, tables=tables)
