"""The plan and the step of `predict`. Python scores the rows, and SQL turns its choices into typed labels."""

from __future__ import annotations

from typing import Any

from duckmine.declare.steps import (
    FACTS,
    RESULT,
    Tables,
    Transform,
    stream_step,
)
from duckmine.encode.arrow import Columns, lists
from duckmine.models.applying.describing import by_shared_groups
from duckmine.models.applying.group_matching import Owners, models_by_group, sent_groups, stacks_and_owners
from duckmine.models.applying.predictor import Predictor
from duckmine.models.format.reading import ModelTable
from duckmine.models.inputs.new_rows import REQUESTS, Reader, SentColumns
from duckmine.models.inputs.preparation import starts
from duckmine.models.model import Model
from duckmine.models.sql.formulas import total
from duckmine.plan.call import Call
from duckmine.plan.source import Scan
from duckmine.plan.sql import aliased, literal, struct
from duckmine.runtime.lazy import np, pa

_SCORE, _SHARES, _LABELS = "__duckmine_score", "__duckmine_shares", f"{FACTS}.labels"
# With more features, binding a sum takes longer than sending a usual table to Python.
_MOST_SUMMED_IN_SQL = 64


class _Scoring:
    """`labels` are those of all models in turn, and `classes` the distinct ones, as their table holds them.

    A row's `choice` is a place in `classes`, and its own labels begin at `first`. Both count from 1.
    """

    def __init__(self, call: Call, models: list[Model], owners: Owners) -> None:
        features, expected = models[0].preparation.features, call["model"].features
        self.predictor, self.owners, self.grouped = Predictor(models, call.source), owners, bool(call.by)
        self.reader = Reader(call.function, call.source, expected, models[0].preparation)
        self.starts = starts([model.labels for model in models])[self.predictor.stack_of]
        classes = pa.array([text for model in models for text in model.classes.texts], pa.large_string())
        classes = classes.dictionary_encode()
        self.choices = classes.indices.to_numpy() + 1
        is_summed = not call.by and self.predictor.reads_plain_numbers and features == expected
        self.facts = {
            "labels": [[label for model in models for label in model.labels]],
            "classes": [classes.dictionary],
            "weights": [models[0].method.linear_weights(models[0]) if is_summed else None],
            REQUESTS: [self.reader.requests],
        }

    def __call__(self, batch: pa.RecordBatch) -> Columns:
        owners = self.owners(batch)
        answered, outputs = self.predictor(self.reader(batch), owners)
        if len(outputs) == len(batch):
            return self._answers(outputs, owners)
        places = pa.array(answered.cumsum() - 1, mask=~answered)
        return {name: column.take(places) for name, column in self._answers(outputs, owners[answered]).items()}

    def _answers(self, outputs: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
        from duckmine.kernels.linear.choices import add_best

        if not self.predictor.method.has_labels:
            return {"value": pa.array(outputs[:, 0], from_pandas=True)}
        outputs, places = np.ascontiguousarray(outputs), self.starts.take(owners)
        add_best(outputs, places)
        answers = {"choice": pa.array(self.choices.take(places))}
        if self.predictor.method.task == "classification":
            offsets, shares = np.arange(0, outputs.size + 1, outputs.shape[1]), outputs.ravel()
            if self.grouped:
                answers["first"] = pa.array(self.starts.take(owners) + 1)
                offsets, shares = np.append(0, self.predictor.label_counts[owners].cumsum()), shares[shares != -np.inf]
            answers["shares"] = lists(offsets, pa.array(shares))
        return answers


@stream_step(
    returns={"value": "DOUBLE", "choice": "INTEGER", "first": "BIGINT", "shares": "DOUBLE[]"},
    labels="VARCHAR[]",
    classes="VARCHAR[]",
    weights="DOUBLE[]",
    **{REQUESTS: "BOOLEAN"},
)
def _predict(call: Call, tables: Tables) -> Transform:
    models, owners = stacks_and_owners(call, call["model"], tables)
    return _Scoring(call, models, owners) if models else lambda batch: {}


def _linear_score(call: Call, columns: list[str]) -> str:
    """SQL for a linear model's score, which DuckDB works out in less time than it takes to send the rows to Python.

    It is NULL for any other model. A row whose score is not finite is left to Python too.
    """
    kinds = [kind for _, kind in call["model"].features]
    if call.by or len(columns) > _MOST_SUMMED_IN_SQL or kinds != ["number"] * len(columns):
        return "NULL::DOUBLE"
    return total([f"{FACTS}.weights[{place}] * {column}" for place, column in enumerate(["1", *columns], 1)])


def _prediction(model: ModelTable) -> str:
    choice = f"CASE WHEN isfinite({_SCORE}) THEN 1 + ({_SCORE} > 0)::INTEGER ELSE {RESULT}.choice END"
    label = f"({FACTS}.classes::{model.prediction_type}[])[{choice}]"
    if model.prediction_type != "DOUBLE":
        return label
    return f"CASE WHEN len({_LABELS}) > 0 THEN {label} WHEN isfinite({_SCORE}) THEN {_SCORE} ELSE {RESULT}.value END"


def _shares() -> str:
    odds = f"1 / (1 + exp({_SCORE})), 1 / (1 + exp(-{_SCORE}))"
    return f"CASE WHEN isfinite({_SCORE}) AND len({_LABELS}) = 2 THEN [{odds}] ELSE {RESULT}.shares END"


def _probabilities(model: ModelTable, grouped: bool) -> str:
    if grouped:  # a slice would copy the whole list for each row
        return f"map(list_select({_LABELS}, range({RESULT}.first, {RESULT}.first + len({_SHARES}))), {_SHARES})"
    # `map` searches every row for repeated keys, and takes eight times as long as the cast of a struct.
    usual = ["false", "true"] if model.prediction_type == "BOOLEAN" else ["0", "1"]
    pair = struct({label: f"{_SHARES}[{place}]" for place, label in enumerate(usual, 1)}) + "::MAP(VARCHAR, DOUBLE)"
    is_pair = f"{_LABELS} = {literal(usual)} AND {_SHARES} IS NOT NULL"
    return f"CASE WHEN {is_pair} THEN {pair} ELSE map({_LABELS}, {_SHARES}) END"


def plan_predicting(call: Call, model: ModelTable) -> str:
    call = by_shared_groups(call, model)
    source = call.source
    columns = SentColumns(call.function, source, model.features)
    sent, stored = sent_groups(call.by) if call.by or not columns.always else {}, models_by_group(call, model)
    score = _linear_score(call, list(columns.always.values()))
    needed = f"isfinite({score}) IS NOT TRUE"
    scored = _predict.sql(call, Scan(source.sql), sent | columns.always, stored, needed, columns.on_request)
    scored = f"SELECT *, {_shares()} AS {_SHARES} FROM (SELECT *, {score} AS {_SCORE} FROM ({scored}))"
    added = {"prediction": _prediction(model), "probabilities": _probabilities(model, bool(call.by))}
    return f"SELECT * EXCLUDE ({RESULT}, {FACTS}, {_SCORE}, {_SHARES}), {aliased(call.added(added))} FROM ({scored})"
