"""Predicts each fold by a model of the others. SQL then works out the metrics, as for any predictions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from duckmine.encode.arrow import Columns
from duckmine.encode.inputs import LabelSet
from duckmine.models.census import Labelled, compact, tally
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
    # Regression has each row's value and prediction.
    "numbers": "DOUBLE[]",
    "predictions": "DOUBLE[]",
    "baseline": "DOUBLE",
    # A classifier has the count of each pair of a class and a guess.
    "classes": "INTEGER[]",
    "guesses": "INTEGER[]",
    "counts": "BIGINT[]",
    "positive": "INTEGER",
    # It also has each hit's class, the misses of that class, and those that score lower than the hit and the same.
    "hit_classes": "INTEGER[]",
    "misses": "BIGINT[]",
    "lower_misses": "BIGINT[]",
    "tied_misses": "BIGINT[]",
}
"""The columns of `predict_folds`, which has a row for each fold."""

_BYTES_A_ROW = 84  # in numpy, in Arrow and in DuckDB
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
    rows_held = 0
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
            fold |= {"numbers": actual, "predictions": outputs[:, 0], "baseline": np.nanmean(target[~is_test])}
        folds.append(fold)
        rows_held += len(outputs)
        require_memory(_BYTES_A_ROW * rows_held, "holding the predictions of all folds", "lower repeats")
    return {name: [fold.get(name) for fold in folds] for name in PREDICTIONS}


def _of_classifier(actual: np.ndarray, known: np.ndarray, probabilities: np.ndarray, positive: int | None) -> dict:
    """`known` is the code of each column of `probabilities`."""
    # Near 1 the first of two classes has ties where the second's probabilities still differ, so the second is scored.
    scored = np.array([positive]) if positive is not None else known[1:] if len(known) == 2 else np.unique(actual)
    width = int(max(actual.max(initial=0), known.max())) + 1
    cells = tally(actual.astype(np.int64) * width + known[probabilities.argmax(axis=1)], width * width)
    ranks = [_ranks_of_hits(code, actual == code, probabilities[:, known == code].sum(axis=1)) for code in scored]
    classes, misses, lower, tied = np.hstack([np.zeros((4, 0), np.int64), *ranks])
    return {
        "classes": (cells.codes // width).astype(np.int32),
        "guesses": (cells.codes % width).astype(np.int32),
        "counts": cells.counts,
        "positive": positive,
        "hit_classes": classes.astype(np.int32),
        "misses": misses,
        "lower_misses": lower,
        "tied_misses": tied,
    }


def _ranks_of_hits(code: int, is_hit: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """numpy sorts several times as fast as a window does, and leaves SQL a row for each hit in place of each score."""
    hits, misses = np.sort(scores[is_hit]), np.sort(scores[~is_hit])
    lower = misses.searchsorted(hits, "left")
    tied = misses.searchsorted(hits, "right") - lower
    return np.array(np.broadcast_arrays(code, len(misses), lower, tied), np.int64)


def fold_figures(call: Call, is_classifier: bool) -> str:
    """A query for each fold's `metric` and `value`, from the answers of `predict_folds`."""
    if is_classifier:
        metrics = {"classification_metrics": template("classification_metrics"), "auc": template("auc")}
        figures, names = template("fold_classification", grp=_FOLD, **metrics), ["accuracy", "f1", "auc"]
    else:
        metrics = {"regression_metrics": regression_figures(call, "input.grp", "baseline")}
        figures, names = template("fold_regression", grp=_FOLD, **metrics), ["mae", "mse", "nmse", "r2"]
    values = ", ".join(["n", "missing", *(f"figures.{name}" for name in names)])
    return template("fold_figures", figures=figures, grp=_FOLD, names=literal(["n", "missing", *names]), values=values)
