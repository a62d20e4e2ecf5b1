"""Predicting with a model. Python scores the rows, and SQL turns its choices into labels of the target's type."""

from __future__ import annotations

from typing import Any

from duckmine.core.arrow import Columns, lists
from duckmine.core.call import Call
from duckmine.core.kinds import Source
from duckmine.core.shapes import sql_function
from duckmine.core.sql import aliased, literal, struct
from duckmine.core.streaming import FACTS, RESULT, Transform, stream_step
from duckmine.models.formulas import total
from duckmine.models.inputs import ModelInput, conformed, group_key, replayed
from duckmine.models.method import starts
from duckmine.models.model import Model
from duckmine.models.predicting import Predictor
from duckmine.models.reading import several_rows
from duckmine.models.storage import ModelSource, ModelTable, read_models
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np, pa, pc

_SCORE, _SHARES, _LABELS = "__duckmine_score", "__duckmine_shares", f"{FACTS}.labels"
# With more features, binding a sum takes longer than sending a usual table to Python.
_MOST_SUMMED_IN_SQL = 64


class _Scoring:
    """`labels` are those of all models in turn, and `classes` the distinct ones.

    A row's `choice` is a place in `classes`, and its own labels begin at `first`. Both count from 1.
    """

    def __init__(self, table: ModelTable, models: list[Model], model_of_group: dict[str, int] | None) -> None:
        self.predictor, self.model_of_group = Predictor(models), model_of_group
        self.reader = ModelInput(replayed(table.features), models[0].preparation.steps)
        self.starts = starts([model.labels for model in models])
        labels = [label for model in models for label in model.labels]
        classes = pa.array(labels, pa.large_string()).dictionary_encode()
        self.choices = classes.indices.to_numpy() + 1
        weights = models[0].method.linear_weights(models[0]) if self.predictor.reads_plain_numbers else None
        self.facts = {"labels": [labels], "classes": [classes.dictionary], "weights": [weights]}

    def __call__(self, batch: pa.RecordBatch) -> Columns:
        owners = np.zeros(len(batch), np.int64)
        if self.model_of_group is not None:
            groups, batch = batch.column(0).dictionary_encode(), batch.remove_column(0)
            models = [self.model_of_group.get(key, -1) for key in groups.dictionary.to_pylist()]
            owners = np.array(models)[groups.indices]
        answered, outputs = self.predictor(self.reader.read_batch(batch), owners)
        if len(outputs) == len(batch):
            return self._answers(outputs, owners)
        places = pa.array(answered.cumsum() - 1, mask=~answered)
        return {name: column.take(places) for name, column in self._answers(outputs, owners[answered]).items()}

    def _answers(self, outputs: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
        from duckmine.kernels.linear.choices import add_best

        if self.predictor.method.task == "regression":
            return {"value": pa.array(outputs[:, 0], from_pandas=True)}
        outputs, places = np.ascontiguousarray(outputs), self.starts.take(owners)
        add_best(outputs, places)
        answers = {"choice": pa.array(self.choices.take(places))}
        if self.predictor.method.task == "classification":
            offsets, shares = np.arange(0, outputs.size + 1, outputs.shape[1]), outputs.ravel()
            if self.model_of_group is not None:
                answers["first"] = pa.array(self.starts.take(owners) + 1)
                offsets, shares = np.append(0, self.predictor.label_counts[owners].cumsum()), shares[shares != -np.inf]
            answers["shares"] = lists(offsets, pa.array(shares))
        return answers


@stream_step(
    returns={"value": "DOUBLE", "choice": "INTEGER", "first": "BIGINT", "shares": "DOUBLE[]"},
    labels="VARCHAR[]",
    classes="VARCHAR[]",
    weights="DOUBLE[]",
)
def _predict(call: Call, context: pa.Array) -> Transform:
    stored = pa.Table.from_struct_array(context.flatten())
    models, keys = read_models(call["model"], stored), stored["group"].to_pylist()
    model_of_group = {key: index for index, key in enumerate(keys)}
    if len(model_of_group) < len(keys):
        raise several_rows(call["model"], max(pc.value_counts(stored["group"]).field("counts").to_pylist()))
    if models:
        return _Scoring(call["model"], models, model_of_group if call.by else None)
    if not call.by:
        raise UserError(f"the model {call['model'].name!r} has no rows; train it on a table that has some")
    return lambda batch: {}


def _linear_score(call: Call, columns: list[str]) -> str:
    """SQL for a linear model's score, which DuckDB works out in less time than it takes to send the rows to Python.

    It is NULL for any other model. A row whose score is not finite is left to Python too.
    """
    if call.by or len(columns) > _MOST_SUMMED_IN_SQL or any(kind != "number" for _, kind in call["model"].features):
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


@sql_function(
    example="WITH model AS (FROM train('customers', ['age', 'visits'], target := 'churned', method := 'naive_bayes'))\n"
    "SELECT id, prediction, probabilities['true'] AS risk FROM predict('customers', 'model') LIMIT 5",
    rows=True,
)
def predict(source: Source, model: ModelSource, call: Call) -> str:
    """Adds `prediction`, and for a classifier `probabilities`, a MAP from each label as text (otherwise NULL).

    `model` names the result of `train`. Columns match by name. The prediction has the target's type for a classifier,
    is an INTEGER for k-means, and else a DOUBLE. A row with a gap gets NULL unless the method or `preprocess` handles
    gaps. An unseen category counts as the baseline level in a linear or logistic model, and as a gap elsewhere.
    Pass `by` as in training; a group with no model gets NULL.
    """
    trained = [model.column(column.name, "by") for column in call.by]
    columns = [sql for feature in model.features for sql in conformed(source, feature)]
    sent = ({"group": group_key(call.by, trained)} if call.by else {}) | {f"c{i}": c for i, c in enumerate(columns)}
    stored = f"SELECT list({struct(model.sent | {'group': group_key(trained, trained)})}) FROM {model.sql}"
    score = _linear_score(call, columns)
    scored = _predict.sql(call, source.sql, sent, stored, needed=f"isfinite({score}) IS NOT TRUE")
    scored = f"SELECT *, {_shares()} AS {_SHARES} FROM (SELECT *, {score} AS {_SCORE} FROM ({scored}))"
    added = {"prediction": _prediction(model), "probabilities": _probabilities(model, bool(call.by))}
    return f"SELECT * EXCLUDE ({RESULT}, {FACTS}, {_SCORE}, {_SHARES}), {aliased(call.added(added))} FROM ({scored})"
