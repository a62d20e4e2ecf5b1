"""Predicts each fold by a model of the others. SQL then works out the metrics, as for any predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from duckmine.encode.arrow import Columns
from duckmine.encode.inputs import LabelSet
from duckmine.models.applying.predictor import Predictor
from duckmine.models.fitting.folds import Test
from duckmine.models.fitting.one_model import Recipe, codes_of, fit_model, fit_prepared, prepare
from duckmine.models.inputs.columns import has_target
from duckmine.models.inputs.levels_present import Labelled, compact, places_among, tally
from duckmine.models.methods.additive import AdditiveMethod
from duckmine.models.model import Model
from duckmine.plan.call import Call
from duckmine.plan.queries import regression_figures
from duckmine.plan.source import GROUP
from duckmine.plan.sql import literal, template
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.job import require_memory, wait_for_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.parts import Parts
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import map_at_once, threads_that_fit

PREDICTIONS = {
    "place": "INTEGER",
    "repeat": "INTEGER",
    "fold": "VARCHAR",
    "n": "BIGINT",
    "missing": "BIGINT",
    # Regression has each row's value and prediction.
    "numbers": "DOUBLE[]",
    "predictions": "DOUBLE[]",
    "weights": "DOUBLE[]",  # also those of the hits
    "baseline": "DOUBLE",
    "own_loss": "DOUBLE",  # see `own_loss_of`
    # A classifier has the count of each pair of a class and a guess.
    "classes": "INTEGER[]",
    "guesses": "INTEGER[]",
    "counts": "DOUBLE[]",
    "positive": "INTEGER",
    # It also has each hit's class, the misses of that class, and those that score lower than the hit and the same.
    "hit_classes": "INTEGER[]",
    "misses": "DOUBLE[]",
    "lower_misses": "DOUBLE[]",
    "tied_misses": "DOUBLE[]",
}
"""The columns of `predict_folds`, which has a row for each fold."""

_BYTES_A_ROW = 84  # in numpy, in Arrow and in DuckDB
_WORTH_THREADS = 2**18  # bytes of features
_MOST_COPIED = 2**31
_FOLDS_DEALT_TOGETHER = 20
_COPIES_IN_A_FOLD = 8
_FOLD = f"({GROUP}::BIGINT << 32) + place"

_METRICS = {"classification": ["accuracy", "f1", "auc"], "regression": ["mae", "mse", "nmse", "r2"]}
_OWN_LOSSES = {"quantile": "pinball_loss", "poisson": "poisson_deviance"}
_LEAST_CHANCE = 2.0**-52  # as in scikit-learn


def own_loss_of(recipe: Recipe) -> str | None:
    """The name of the metric that the method minimises, unless all of its task have that anyway."""
    return "log_loss" if recipe.method.task == "classification" else _OWN_LOSSES.get(recipe.options.get("loss", ""))


def metrics_of(recipes: list[Recipe]) -> list[str]:
    """Names the metrics that all the recipes have."""
    own, *others = set(map(own_loss_of, recipes))
    return _METRICS[recipes[0].method.task] + ([own] if own and not others else [])


def regression_loss(model: Model, actual: np.ndarray, weights: np.ndarray, predicted: np.ndarray) -> float | None:
    if model.options.get("loss") not in _OWN_LOSSES or not len(actual):
        return None
    from duckmine.kernels.boosting.losses import PINBALL, POISSON, Loss, mean_loss

    if model.options["loss"] == "poisson":
        return mean_loss(Loss(POISSON), actual, weights, np.log(predicted)[None])
    return mean_loss(Loss(PINBALL, model.options["quantile"]), actual, weights, predicted[None])


def _models(recipes: list[Recipe], rows: Labelled) -> Iterator[Model]:
    """Neighbours of one method share their prepared rows, and with them whatever the method keeps, such as bins."""
    for _, alike in groupby(recipes, lambda recipe: (recipe.method, recipe.options.get("balance"))):
        prepared = None
        for recipe in alike:
            if recipe.options.get("self_train") is None:
                prepared = prepared or prepare(recipe, Parts.of(rows))
                yield fit_prepared(recipe, prepared)
            else:
                yield fit_model(recipe, rows)


def predict_folds(recipes: list[Recipe], rows: Labelled, tests: Iterator[Test], positive: int | None) -> Columns:
    """A row for each fold and recipe. `positive` is the code of the class that F1 and AUC are for, if not for all."""
    rows = rows._replace(features=compact(rows.features))
    folds: list[dict[str, Any]] = []
    while some_tests := list(islice(tests, _FOLDS_DEALT_TOGETHER)):
        rows_held = [sum(fold["n"] for fold in folds)]
        predict = partial(_predict_fold, recipes, rows, positive, rows_held)
        for fold in chain.from_iterable(_each_fold(predict, some_tests, recipes, rows)):
            folds.append(fold | {"place": len(folds)})
    return {name: [fold.get(name) for fold in folds] for name in PREDICTIONS}


def _require_room(rows: int) -> None:
    require_memory(_BYTES_A_ROW * rows, "holding the predictions of all folds", "lower repeats, or the size of grid")


def _bytes_of_a_fold(rows: Labelled) -> int:
    """A fold has copies of the rows, as they are and prepared."""
    sparse = rows.features.sparse
    return _COPIES_IN_A_FOLD * (rows.features.values.nbytes + (0 if sparse is None else 2 * sparse.data.nbytes))


def _each_fold(predict: Callable[[Test], list], tests: list[Test], recipes: list[Recipe], rows: Labelled) -> list[list]:
    """A cheap fit leaves most threads idle, so its folds all begin at once. Others go side by side if that pays."""
    is_cheap = rows.features.sparse is None and all(isinstance(each.method, AdditiveMethod) for each in recipes)
    if is_cheap and rows.features.values.nbytes >= _WORTH_THREADS:
        with serial_blas():
            return map_at_once(threads_that_fit(_bytes_of_a_fold(rows), _MOST_COPIED), predict, tests)
    return parallel_groups(predict, tests, [len(rows.features)] * len(tests))


def _predict_fold(
    recipes: list[Recipe], rows: Labelled, positive: int | None, rows_held: list[int], fold: Test
) -> list[dict[str, Any]]:
    """A row of `predict_folds` for each recipe. All folds add their counts of predictions to `rows_held`."""
    wait_for_memory(_bytes_of_a_fold(rows))
    training = rows.only(~fold.is_test if fold.is_training is None else fold.is_training)
    test = rows.only(fold.is_test & has_target(rows.targets))
    results = []
    for model in _models(recipes, training):
        answered, outputs = Predictor([model])(test.features, np.zeros(len(test.features), np.int64))
        actual = test.targets[answered]
        weights = np.ones(len(outputs)) if test.weights is None else test.weights[answered]
        if isinstance(actual, LabelSet):
            figures = _of_classifier(actual.codes, weights, codes_of(model, actual), outputs, positive)
        else:
            figures = _of_regression(model, training, actual, weights, outputs[:, 0])
        missing = int(fold.is_test.sum()) - len(outputs)
        results.append({"repeat": fold.repeat, "fold": fold.name, "n": len(outputs), "missing": missing} | figures)
        rows_held.append(len(outputs))
        _require_room(sum(rows_held))
    return results


def _of_regression(
    model: Model, training: Labelled, actual: np.ndarray, weights: np.ndarray, predicted: np.ndarray
) -> dict:
    known = has_target(training.targets)
    taught = None if training.weights is None else training.weights[known]
    return {
        "numbers": actual,
        "predictions": predicted,
        "weights": weights / (weights.mean() if len(weights) else 1),
        "baseline": np.average(training.targets[known], weights=taught),
        "own_loss": regression_loss(model, actual, weights, predicted),
    }


def _of_classifier(
    actual: np.ndarray, weights: np.ndarray, known: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> dict:
    """`known` is the code of each column of `probabilities`."""
    # Near 1 the first of two classes has ties where the second's probabilities still differ, so the second is scored.
    scored = np.array([positive]) if positive is not None else known[1:] if len(known) == 2 else np.unique(actual)
    width = int(max(actual.max(initial=0), known.max())) + 1
    pairs = actual.astype(np.int64) * width + known[probabilities.argmax(axis=1)]
    cells = tally(pairs, width * width).codes
    ranks = [_ranks_of_hits(c, actual == c, probabilities[:, known == c].sum(axis=1), weights) for c in scored]
    classes, hits, misses, lower, tied = np.hstack([np.zeros((5, 0)), *ranks])
    chances = np.maximum(np.einsum("ij,ij->i", probabilities, known == actual[:, None]), _LEAST_CHANCE)
    return {
        "classes": (cells // width).astype(np.int32),
        "guesses": (cells % width).astype(np.int32),
        "counts": np.bincount(places_among(pairs, cells, width * width), weights, len(cells)).astype(float),
        "positive": positive,
        "hit_classes": classes.astype(np.int32),
        "weights": hits,
        "misses": misses,
        "lower_misses": lower,
        "tied_misses": tied,
        "own_loss": -np.average(np.log(chances), weights=weights) + 0.0 if len(actual) else None,
    }


def _ranks_of_hits(code: int, is_hit: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """numpy sorts several times as fast as a window does, and leaves SQL a row for each hit in place of each score."""
    order = np.argsort(scores)
    is_hit, scores, weights = is_hit[order], scores[order], weights[order]
    misses_before = np.append(0, np.cumsum(weights * ~is_hit))
    lower = misses_before[scores.searchsorted(scores[is_hit], "left")]
    not_higher = misses_before[scores.searchsorted(scores[is_hit], "right")]
    return np.array(np.broadcast_arrays(code, weights[is_hit], misses_before[-1], lower, not_higher - lower))


def fold_figures(call: Call, recipes: list[Recipe]) -> str:
    """A query for each fold's `metric` and `value`, from the answers of `predict_folds`."""
    task = recipes[0].method.task
    if task == "classification":
        metrics = {"classification_metrics": template("classification_metrics"), "auc": template("auc")}
        figures = template("fold_classification", grp=_FOLD, **metrics)
    else:
        metrics = {"regression_metrics": regression_figures(call, "input.grp", "baseline", is_weighted=True)}
        figures = template("fold_regression", grp=_FOLD, **metrics)
    names = metrics_of(recipes)
    values = ", ".join(
        ["n", "missing", *(f"figures.{name}" if name in _METRICS[task] else "own_loss" for name in names)]
    )
    return template("fold_figures", figures=figures, grp=_FOLD, names=literal(["n", "missing", *names]), values=values)
