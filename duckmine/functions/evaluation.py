"""How good are predictions and rankings? All plain SQL."""

from typing import Annotated, Any

from duckmine.core.call import Call
from duckmine.core.kinds import AnyColumn, Number, NumberColumn, Source, wrong
from duckmine.core.queries import finite, group_of_input, refusal, summary
from duckmine.core.schema import Column
from duckmine.core.shapes import sql_function
from duckmine.core.sql import literal, template
from duckmine.runtime.errors import UserError

Depth = Annotated[float, Number("a share of the rows, above 0 and at most 1", lambda depth: 0 < depth <= 1)]

_EXTREME = UserError("the values are too large or too small to square; rescale them")
_GUESSES = "WITH guesses AS (SELECT churned, visits < 4 AS guess FROM customers)\n"
_RISKS = "WITH risks AS (SELECT churned, -visits AS risk FROM customers)\n"


@sql_function(
    example="WITH guesses AS (SELECT spend, 30 * visits AS guess FROM customers)\n"
    "FROM regression_metrics('guesses', 'spend', 'guess')"
)
def regression_metrics(
    call: Call, source: Source, actual: NumberColumn, predicted: NumberColumn, baseline: float | None = None
) -> str:
    """Errors of numeric predictions: `n`, `missing`, `mae`, `mse`, `rmse`, `r2` and `nmse`.

    `nmse` is `mse` over that of always predicting `baseline`, by default the mean of `actual`. Rows with a gap in
    either column are counted in `missing` and left out.
    """
    inputs = {"actual": finite(call, actual), "predicted": finite(call, predicted)}
    pieces = {"baseline": f"{literal(baseline)}::DOUBLE", "extreme": refusal(call, _EXTREME)}
    query = template("regression_metrics", grp=group_of_input(call), **pieces)
    return summary(call, inputs, query, ["n", "missing", "mae", "mse", "rmse", "r2", "nmse"])


def _label_pair(actual: Column, predicted: Column) -> dict[str, str]:
    """Both columns in one type: their own if they share it, else as numbers or as text."""
    labels = actual.nan_as_null(), predicted.nan_as_null()
    if actual.type == predicted.type or all(c.is_number or c.is_boolean for c in (actual, predicted)):
        first = f"CASE WHEN true THEN {labels[0]} ELSE {labels[1]} END"
        return {"actual": first, "predicted": f"cast_to_type({labels[1]}, {first})"}
    return {"actual": f"{labels[0]}::VARCHAR", "predicted": f"{labels[1]}::VARCHAR"}


@sql_function(example=_GUESSES + "FROM classification_metrics('guesses', 'churned', 'guess')")
def classification_metrics(call: Call, source: Source, actual: AnyColumn, predicted: AnyColumn) -> str:
    """For each `label`: `n` (rows that have it), `precision`, `recall`, `f1`; and overall `accuracy` and `missing`.

    `precision` is NULL for a label that is never predicted, and `recall` for one that never occurs.
    """
    columns = ["label", "n", "precision", "recall", "f1", "accuracy", "missing"]
    return summary(call, _label_pair(actual, predicted), template("classification_metrics"), columns, "label")


@sql_function(example=_GUESSES + "FROM confusion_matrix('guesses', 'churned', 'guess')")
def confusion_matrix(call: Call, source: Source, actual: AnyColumn, predicted: AnyColumn) -> str:
    """The `count` of each pair of `actual` and `predicted` labels that occurs."""
    columns, order = ["actual", "predicted", "count"], "actual predicted"
    return summary(call, _label_pair(actual, predicted), template("confusion_matrix"), columns, order)


def _is_hit(call: Call, actual: Column, positive: Any) -> str:
    if positive is not None:
        return is_positive(actual, positive)
    required = UserError(f"column {actual.name!r} is not boolean or 0/1; pass the value that is a hit as positive")
    if not (actual.is_boolean or actual.is_number):
        raise required
    label = actual.nan_as_null()
    return f"CASE WHEN {label} NOT IN (0, 1) THEN {refusal(call, required)} ELSE {label} = 1 END"


def is_positive(actual: Column, positive: Any) -> str:
    """SQL for whether the column holds the value `positive`; NULL where it has a gap."""
    if isinstance(positive, list | dict):
        raise wrong("positive", f"one value of column {actual.name!r}", positive)
    label = actual.nan_as_null()
    text = literal(positive) if isinstance(positive, str) else f"({literal(positive)})::VARCHAR"
    # A cast would round 0.6 to 1, and would not read 'true' as a number.
    exact = (actual.is_integer and not isinstance(positive, str)) or (actual.is_number and isinstance(positive, bool))
    number = int(positive) if isinstance(positive, bool) else positive
    value = literal(number) if exact else f"TRY_CAST({text} AS {actual.type})"
    return f"CASE WHEN {label} IS NOT NULL THEN {label} IS NOT DISTINCT FROM {value} END"


def ranking(
    call: Call, actual: Column, score: Column, positive: Any, query: str = "FROM thresholds"
) -> tuple[dict[str, str], str]:
    """The inputs, and `query` behind the CTEs `totals` and `thresholds`."""
    unmatched = UserError(f"positive is {positive!r}, which column {actual.name!r} never holds; pass one of its values")
    without_positives = "true" if positive is None else refusal(call, unmatched)
    query = template("thresholds", grp=group_of_input(call), without_positives=without_positives, query=query)
    return {"hit": _is_hit(call, actual, positive), "score": finite(call, score)}, query


@sql_function(example=_RISKS + "FROM ranking_metrics('risks', 'churned', 'risk', depth := 0.2)")
def ranking_metrics(
    call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None, depth: Depth = 0.1
) -> str:
    """How well high scores find the rows where `actual` is `positive` (by default true or 1).

    Gives `n`, `missing`, `base_rate`, `auc`, `average_precision`, and the `precision`, `recall` and `lift` of
    inspecting the top `depth` of the rows. A tie at that cut counts pro rata, and a NULL score ranks last.
    """
    query = template("ranking_metrics", grp=group_of_input(call), depth=literal(depth))
    columns = ["n", "missing", "base_rate", "auc", "average_precision", "precision", "recall", "lift"]
    return summary(call, *ranking(call, actual, score, positive, query), columns)


def _curve(call: Call, actual: Column, score: Column, positive: Any, *columns: str) -> str:
    inputs, thresholds = ranking(call, actual, score, positive)
    return summary(call, inputs, thresholds, ["threshold", *columns], "inspected")


@sql_function(example=_RISKS + "FROM pr_curve('risks', 'churned', 'risk')")
def pr_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """The `precision` and `recall` of flagging the scores at or above each `threshold`, highest first."""
    return _curve(call, actual, score, positive, "precision", "recall")


@sql_function(example=_RISKS + "FROM roc_curve('risks', 'churned', 'risk')")
def roc_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """The false and true positive rates, `fpr` and `tpr`, at each `threshold`, highest first."""
    return _curve(call, actual, score, positive, "fpr", "tpr")


@sql_function(example=_RISKS + "FROM lift_curve('risks', 'churned', 'risk')")
def lift_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """At each `threshold`: `depth` (share of rows inspected), `gain` (share of hits found) and `lift`, their ratio."""
    return _curve(call, actual, score, positive, "depth", "gain", "lift")
