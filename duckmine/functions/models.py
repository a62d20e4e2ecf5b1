"""Training a model, and predicting with it."""

from __future__ import annotations

from typing import Any

from duckmine.core.arrow import Columns, lists
from duckmine.core.call import Call
from duckmine.core.groups import Groups
from duckmine.core.kinds import REQUIRED, Source
from duckmine.core.parts import InputParts
from duckmine.core.shapes import sql_function, summary_function
from duckmine.core.sql import aliased, struct
from duckmine.core.streaming import RESULT, Transform, stream_step
from duckmine.models.arguments import ReadLater, Target, TrainingFeatures, method_of, recipe_of
from duckmine.models.inputs import ModelInput, conformed, group_key, replayed
from duckmine.models.method import starts
from duckmine.models.model import Model
from duckmine.models.passes import fit_in_passes, obstacle
from duckmine.models.predicting import Predictor
from duckmine.models.reading import several_rows
from duckmine.models.storage import STORED, ModelSource, features_sql, read_models, write_models
from duckmine.models.training import fit_model
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa, pc

_ANSWERS = {"value": "DOUBLE", "label": "VARCHAR", "labels": "VARCHAR[]", "shares": "DOUBLE[]"}


def _model_columns(call: Call, columns: dict[str, str]) -> dict[str, str]:
    task = method_of(call).task
    prediction_type = {"regression": "DOUBLE", "clustering": "INTEGER"}.get(task) or call["target"].column.type
    first = {name: columns[name] for name in ("format_version", "method", "target")}
    typed = {
        "features": features_sql(call["features"].features),
        "classes": f"{columns.pop('classes')}::{prediction_type}[]",
    }
    return first | typed | columns


def _written(call: Call, models: list[Model]) -> Columns:
    return write_models(models, None if method_of(call).task == "clustering" else call["target"].column.name)


def _has_passes(call: Call) -> bool:
    return obstacle(recipe_of(call)) is None


def _train_in_passes(call: Call, parts: InputParts) -> Columns:
    return _written(call, [fit_in_passes(recipe_of(call), parts)])


@summary_function(
    returns={**STORED, "classes": "VARCHAR[]"},
    example="FROM train('customers', ['age', 'visits', 'region'], target := 'churned', method := 'naive_bayes')",
    finish=_model_columns,
    in_passes=_train_in_passes,
    has_passes=_has_passes,
)
def train(
    call: Call,
    groups: Groups,
    features: TrainingFeatures,
    target: Target = False,
    method: ReadLater = REQUIRED,
    options: ReadLater = None,
    preprocess: ReadLater = None,
) -> Columns:
    """A model: an ordinary table with one row for each group, to store and to pass to `predict`.

    `method` is 'linear_regression', 'logistic_regression', 'naive_bayes', 'regression_tree', 'classification_tree',
    'regression_forest', 'classification_forest', 'adaboost' or 'kmeans' (which has no `target`), and `options` is a
    struct of its settings. Every classifier also takes `balance: true` and `self_train: 0.9`. `preprocess` is a struct
    of steps that the model learns and replays, such as `{impute: 'knn', standardize: true}` or
    `{text: 'body', stem: true, weight: 'tfidf'}`. Rows with a NULL target are left out, unless the model self-trains.
    """
    recipe, fitted = recipe_of(call), {}
    for index in range(len(groups)):
        checkpoint(index, len(groups))
        rows = slice(groups.offsets[index], groups.offsets[index + 1])
        try:
            fitted[index] = fit_model(recipe, features[rows], None if target is None else target[rows])
        except TooFewRows:
            if not call.by:
                raise
    return {**_written(call, list(fitted.values())), "group": np.array(list(fitted), int)}


@stream_step(returns=_ANSWERS)
def _predict(call: Call, context: pa.Array) -> Transform:
    stored = pa.Table.from_struct_array(context.flatten())
    models, keys = read_models(call["model"], stored), stored["group"].to_pylist()
    model_of_key = {key: index for index, key in enumerate(keys)}
    if len(model_of_key) < len(keys):
        raise several_rows(call["model"], max(pc.value_counts(stored["group"]).field("counts").to_pylist()))
    if not models:
        if not call.by:
            raise UserError(f"the model {call['model'].name!r} has no rows; train it on a table that has some")
        return lambda batch: dict.fromkeys(_ANSWERS, pa.nulls(len(batch)))
    predictor = Predictor(models)
    reader = ModelInput(replayed(call["model"].features), models[0].preparation.steps)
    labels = pa.array([label for model in models for label in model.labels], pa.large_string())
    first_label = starts([model.labels for model in models])

    def transform(batch: pa.RecordBatch) -> Columns:
        owners = np.zeros(len(batch), np.int64)
        if call.by:
            groups = batch["group"].dictionary_encode()
            owners = np.array([model_of_key.get(key, -1) for key in groups.dictionary.to_pylist()])[groups.indices]
        answered, outputs = predictor(reader.read(pa.Table.from_batches([batch]).columns[1:]), owners)
        answers = _answers(predictor, outputs, owners[answered], labels, first_label)
        if not answered.all():
            places = pa.array(answered.cumsum() - 1, mask=~answered)
            answers = {name: column.take(places) for name, column in answers.items()}
        return dict.fromkeys(_ANSWERS, pa.nulls(len(batch))) | answers

    return transform


def _answers(
    predictor: Predictor, outputs: np.ndarray, owners: np.ndarray, labels: pa.Array, first_label: np.ndarray
) -> dict[str, Any]:
    if predictor.method.task == "regression":
        return {"value": pa.array(outputs[:, 0], from_pandas=True)}
    answers = {"label": labels.take(first_label[owners] + outputs.argmax(axis=1))}
    if predictor.method.task == "classification":
        counts, positions = predictor.label_counts[owners], np.arange(outputs.shape[1])
        own, offsets = positions < counts[:, None], np.append(0, counts.cumsum())
        answers["labels"] = lists(offsets, labels.take((first_label[owners, None] + positions)[own]))
        answers["shares"] = lists(offsets, pa.array(outputs[own]))
    return answers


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
    sent = {"group": group_key(call.by, trained) if call.by else "true"} | {f"c{i}": c for i, c in enumerate(columns)}
    stored = struct(model.sent | {"group": group_key(trained, trained)})
    scored = _predict.sql(call, source.sql, sent, f"SELECT list({stored}) FROM {model.sql}")
    label = f"{RESULT}.label::{model.prediction_type}"
    added = {
        "prediction": f"coalesce({RESULT}.value, {label})" if model.prediction_type == "DOUBLE" else label,
        "probabilities": f"map({RESULT}.labels, {RESULT}.shares)",
    }
    return f"SELECT * EXCLUDE ({RESULT}), {aliased(call.added(added))} FROM ({scored})"
