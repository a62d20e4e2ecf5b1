"""Predicts each fold by a model of the others. SQL then works out the metrics, as for any predictions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from duckmine.encode.arrow import Columns
from duckmine.encode.inputs import LabelSet
from duckmine.models.census import Labelled, compact
from duckmine.models.inputs import has_target
from duckmine.models.predicting import Predictor
from duckmine.models.training import Recipe, codes_of, fit_model
from duckmine.plan.call import Call
from duckmine.plan.queries import regression_figures
from duckmine.plan.source import GROUP
from duckmine.plan.sql import literal, template
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

PREDICTIONS = {
    "place": "INTEGER",
    "repeat": "INTEGER",
    "fold": "VARCHAR",
    "n": "BIGINT",
    "missing": "BIGINT",
    "scores": "DOUBLE[]",
    # Regression has these beside its predictions, the `scores`.
    "numbers": "DOUBLE[]",
    "baseline": "DOUBLE",
    # A classifier has each row's class and guess, and each score's class and whether that is its row's.
    "classes": "INTEGER[]",
    "guesses": "INTEGER[]",
    "positive": "INTEGER",
    "scored_classes": "INTEGER[]",
    "hits": "BOOLEAN[]",
}
"""The columns of `predict_folds`, which has a row for each fold."""

_BYTES_A_SCORE = 64  # in numpy, in Arrow and in DuckDB
_FOLD = f"({GROUP}::BIGINT << 32) + place"

Test = tuple[int, str, "np.ndarray"]
"""A fold's repeat, its name, and which rows it holds."""


def own_folds(folds: LabelSet) -> Iterator[Test]:
    codes = np.unique(folds.codes)
    if len(codes) < 2:
        raise TooFewRows(2, len(codes), "fold", "values")
    return ((1, folds.levels[code].as_py(), folds.codes == code) for code in codes[codes >= 0])


def dealt_folds(fingerprints: np.ndarray, target: Any, folds: int, repeats: int, seed: int) -> Iterator[Test]:
    from duckmine.kernels.space.splitting import deal, shuffled

    labelled = has_target(target)
    if labelled.sum() < folds:
        raise TooFewRows(folds, int(labelled.sum()), f"folds := {folds}")
    strata = target.codes if isinstance(target, LabelSet) else labelled.astype(np.int32)
    one_group = np.array([0, len(fingerprints)])
    for repeat in range(1, repeats + 1):
        dealt = deal(shuffled(fingerprints, strata, one_group, seed, repeat), one_group, folds)
        yield from ((repeat, str(number), dealt == number) for number in range(1, folds + 1))


def predict_folds(recipe: Recipe, rows: Labelled, tests: Iterator[Test], positive: int | None) -> Columns:
    """`positive` is the code of the class that F1 and AUC are for, if they are not means over the classes."""
    features, target = compact(rows.features), rows.targets
    folds: list[dict[str, Any]] = []
    scores = 0
    for repeat, name, is_test in tests:
        model = fit_model(recipe, features[~is_test], target[~is_test])
        judged = np.flatnonzero(is_test & has_target(target))
        answered, outputs = Predictor([model])(features[judged], np.zeros(len(judged), np.int64))
        actual = target[judged[answered]]
        fold: dict[str, Any] = {"place": len(folds), "repeat": repeat, "fold": name, "n": len(outputs)}
        fold["missing"] = int(is_test.sum()) - len(outputs)
        if isinstance(target, LabelSet):
            fold |= _of_classifier(actual.codes, codes_of(model, target), outputs, positive)
        else:
            fold |= {"numbers": actual, "scores": outputs[:, 0], "baseline": np.nanmean(target[~is_test])}
        folds.append(fold)
        scores += len(fold["scores"])
        require_memory(_BYTES_A_SCORE * scores, "holding the predictions of all folds", "lower repeats")
    return {name: [fold.get(name) for fold in folds] for name in PREDICTIONS}


def _of_classifier(actual: np.ndarray, known: np.ndarray, probabilities: np.ndarray, positive: int | None) -> dict:
    """`known` is the code of each column of `probabilities`."""
    # Near 1 the first of two classes has ties where the second's probabilities still differ, so the second is scored.
    scored = np.array([positive]) if positive is not None else known[1:] if len(known) == 2 else np.unique(actual)
    return {
        "classes": actual.astype(np.int32),
        "guesses": known[probabilities.argmax(axis=1)].astype(np.int32),
        "positive": positive,
        "scored_classes": scored.astype(np.int32).repeat(len(actual)),
        "hits": (scored[:, None] == actual).ravel(),
        "scores": np.array([probabilities[:, known == code].sum(axis=1) for code in scored]).ravel(),
    }


def fold_figures(call: Call, is_classifier: bool) -> str:
    """A query for each fold's `metric` and `value`, from the answers of `predict_folds`."""
    if is_classifier:
        ranking = template("ranking_metrics", grp="input.grp", depth=1)
        ranking = template(
            "thresholds", grp="input.grp", without_positives="true", without_scores="true", query=ranking
        )
        metrics = {"classification_metrics": template("classification_metrics"), "ranking_metrics": ranking}
        figures, names = template("fold_classification", grp=_FOLD, **metrics), ["accuracy", "f1", "auc"]
    else:
        metrics = {"regression_metrics": regression_figures(call, "input.grp", "baseline")}
        figures, names = template("fold_regression", grp=_FOLD, **metrics), ["mae", "mse", "nmse", "r2"]
    values = ", ".join(["n", "missing", *(f"figures.{name}" for name in names)])
    return template("fold_figures", figures=figures, grp=_FOLD, names=literal(["n", "missing", *names]), values=values)
