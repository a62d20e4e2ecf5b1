"""Training a model."""

from __future__ import annotations

from duckmine.declare import (
    Call,
    Columns,
    Fingerprints,
    FoldCount,
    Groups,
    Parts,
    Source,
    UserError,
    np,
    sql_function,
    summary_function,
)
from duckmine.encode.together import LOOKED_FOR
from duckmine.models.applying.describing import model_function
from duckmine.models.fitting.arguments import (
    ReadLater,
    Target,
    Together,
    TrainingFeatures,
    TrainingTime,
    Weights,
    recipe_of,
)
from duckmine.models.fitting.many_groups import fit_groups
from duckmine.models.fitting.one_model import final_model, fit_parts, obstacle, summarised
from duckmine.models.fitting.times import Gap, Time
from duckmine.models.fitting.tuning import plan_tuning
from duckmine.models.format.writing import MODEL_COLUMNS, model_columns, written
from duckmine.models.inputs.levels_present import Labelled
from duckmine.models.model import Model


def _has_passes(call: Call) -> bool:
    return obstacle(recipe_of(call)) is None


def _train_in_passes(call: Call, parts: Parts) -> Columns:
    if refusal := obstacle(recipe := recipe_of(call)):
        raise refusal
    rows = parts.through(Labelled.of)
    return written(call, [summarised(fit_parts(recipe, rows), rows)])


@summary_function(
    returns=MODEL_COLUMNS,
    example="FROM train('customers', ['age', 'visits', 'region'], target := 'churned', method := 'naive_bayes')",
    finish=model_columns,
    in_passes=_train_in_passes,
    has_passes=_has_passes,
    draws=True,
)
def train(
    call: Call,
    groups: Groups,
    features: TrainingFeatures,
    target: Target = False,
    method: ReadLater = None,
    options: ReadLater = None,
    preprocess: ReadLater = None,
    weight: Weights | None = None,
    together: Together = LOOKED_FOR,
    time: TrainingTime | None = None,
    gap: Gap = None,
) -> Columns:
    """Learns a model, and gives it as an ordinary table with one row for each group. Pass that to `predict`.

    With no `method`, a target that is boolean, text or listed in `categorical` gets 'classification_boosting', and any
    other gets 'regression_boosting'. These two take `weight`. The other methods are 'linear_regression',
    'logistic_regression', 'naive_bayes', 'regression_tree', 'classification_tree', 'regression_forest',
    'classification_forest' and 'adaboost'. 'kmeans' and 'isolation_forest' take no `target`.

    `options` is a struct of the method's settings. Every classifier also takes `balance: true` and `self_train: 0.9`.
    `preprocess` is a struct of steps that the model learns and replays, such as `{log: ['income'], impute: 'knn',
    standardize: true}` or `{text: 'body', stem: true, weight: 'tfidf'}`. Rows with a NULL target are left out, unless
    the model self-trains.

    Boosting holds out some rows to learn when to stop, and keeps the rows of one customer or day on one side. It finds
    such rows itself, or by the columns `together`; `together := []` takes rows as independent. With `time`, it holds
    out the latest rows, and learns from those that lie over `gap` before them. It then learns again from all rows.
    """
    recipe, rows = recipe_of(call), Labelled(features, target, weight, together, time)
    if not call.by:
        return written(call, [final_model(recipe, rows)])
    fitted = fit_groups(recipe, rows, groups.offsets)
    owners = np.concatenate([np.zeros(0, int), *(members for members, _ in fitted)])
    return {**written(call, [model for _, model in fitted], owners.argsort()), "group": np.sort(owners)}


@sql_function(
    example="WITH model AS (FROM tune('customers', 'visits', 'spend', 'regression_tree', {max_depth: [2, 4]}))\n"
    "FROM model_summary('model')",
    draws=True,
)
def tune(
    call: Call,
    source: Source,
    fingerprints: Fingerprints,
    features: TrainingFeatures,
    target: Target = False,
    method: ReadLater = None,
    grid: ReadLater = None,
    metric: str | None = None,
    folds: FoldCount = 5,
    options: ReadLater = None,
    preprocess: ReadLater = None,
    weight: Weights | None = None,
    time: Time | None = None,
    together: Together = LOOKED_FOR,
    gap: Gap = None,
) -> str:
    """Tries several methods or options, and gives the model that cross-validates best, fitted again on all rows.

    `method` is a name or a list. `grid` is a struct of lists, such as `{leaves: [8, 32], l2: [0, 5]}`, and each key
    goes to the methods that have it; without one, each method tries a few usual values. `options` are the same for
    all candidates, and so are the folds. `metric` is one of `cross_validate`'s, by default 'log_loss' or 'mse',
    or that of boosting's `loss`. `time`, `gap` and `together` make the folds as in `cross_validate`.
    """
    return plan_tuning(call)


@model_function(
    returns={"rank": "INTEGER", **dict.fromkeys(("method", "options", "metric"), "VARCHAR")}
    | dict.fromkeys(("mean", "std_error"), "DOUBLE"),
    example="WITH model AS (FROM tune('customers', 'visits', 'spend', ['linear_regression', 'regression_tree']))\n"
    "FROM trials('model')",
)
def trials(model: Model) -> Columns:
    """Lists what `tune` tried, best first, as `rank`, `method`, `options`, `metric`, `mean` and `std_error`.

    `options` has the values that the grid set, as JSON. `mean` and `std_error` are those of the metric over the folds.
    """
    if "trials" not in model.parameters:
        raise UserError("the model is not from tune, so it has no trials; make it with tune")
    methods, options, metrics = model["trials"].T
    means, errors = model["trial_figures"].T
    ranks = np.arange(1, len(methods) + 1)
    return {"rank": ranks, "method": methods, "options": options, "metric": metrics, "mean": means, "std_error": errors}
