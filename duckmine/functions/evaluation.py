"""How good are predictions and rankings? All plain SQL."""

from typing import Annotated, Any

from duckmine.declare import (
    AnyColumn,
    Call,
    Column,
    Number,
    NumberColumn,
    Source,
    UserError,
    sql_function,
    up_to,
    wrong,
)
from duckmine.plan.matching import Pair, as_number, fold_sql, matches_of_values
from duckmine.plan.queries import finite, group_of_input, refusal, regression_figures, summary
from duckmine.plan.sql import error_with, literal, template

Depth = Annotated[float, Number("a share of the rows, above 0 and at most 1", lambda depth: 0 < depth <= 1)]
Bins = Annotated[int, up_to(1_000_000)]

_GUESSES = "WITH guesses AS (SELECT churned, visits < 4 AS guess FROM customers)\n"
_RISKS = "WITH risks AS (SELECT churned, -visits AS risk FROM customers)\n"


@sql_function(
    example="WITH guesses AS (SELECT spend, 30 * visits AS guess FROM customers)\n"
    "FROM regression_metrics('guesses', 'spend', 'guess')"
)
def regression_metrics(
    call: Call, source: Source, actual: NumberColumn, predicted: NumberColumn, baseline: float | None = None
) -> str:
    """Measures the errors of numeric predictions, as `n`, `missing`, `mae`, `mse`, `rmse`, `r2` and `nmse`.

    `nmse` is `mse` divided by the `mse` of always predicting `baseline`, which is by default the mean of `actual`. Rows
    with a missing value in either column are counted in `missing` and left out.
    """
    guess = predicted.as_double()
    if actual.is_temporal and predicted.is_temporal:  # a plain number is in the units of `actual`, as from `predict`
        guess = as_number(call.function, source, Pair(predicted, actual, f"column {actual.name!r}"))
    inputs = {"actual": finite(call, actual), "predicted": finite(call, predicted, guess)}
    query = regression_figures(call, group_of_input(call), f"{literal(baseline)}::DOUBLE")
    return summary(call, inputs, query, ["n", "missing", "mae", "mse", "rmse", "r2", "nmse"])


def _on_cells(call: Call, actual: Column, predicted: Column, query: str, columns: list[str], order: str) -> str:
    """A summary of `cells`, the count of each pair of labels. Those have one type: their own, a number, or text."""
    inputs = {"actual": actual.nan_as_null(), "predicted": predicted.nan_as_null()}
    pair = Pair(predicted, actual, f"column {actual.name!r}")
    if not actual.is_text and not predicted.is_text and _have_common_type(actual, predicted):
        is_mixed = actual.is_boolean != predicted.is_boolean
        both = ", ".join(
            name + "::INTEGER" * (is_mixed and c.is_boolean)
            for name, c in (("actual", actual), ("predicted", predicted))
        )
        labels = [f"if(true, {both})", f"if(false, {both})"]
        matched = "SELECT NULL AS new_value, NULL AS known_value WHERE false"
    else:
        matched = matches_of_values(
            call.function, pair, "SELECT predicted FROM counted", "SELECT actual FROM counted", strict=False
        )
        cast = "" if actual.type == predicted.type else "::VARCHAR"
        labels = [f"actual{cast}", f"coalesce(known_value{cast}, predicted{cast})"]
    checked = "true"
    if actual.is_text and predicted.is_text:
        checked = template("one_spelling", folded=fold_sql("actual::VARCHAR"), refusal=_two_spellings(call, actual))
    cells = template(
        "label_cells", matches=matched, actual=labels[0], predicted=labels[1], checked=checked, query=query
    )
    return summary(call, inputs, cells, columns, order, streams=True)


def _two_spellings(call: Call, actual: Column) -> str:
    """SQL that refuses the labels `one` and `other`."""
    problem = UserError(
        f"column {actual.name!r} spells one label in two ways, '\0' and '\0'; "
        f"make them one, as with lower(trim({actual.sql})), or rename one"
    )
    return error_with(call.function, problem, "one", "other")


def _have_common_type(*columns: Column) -> bool:
    """FLOAT is left out, since as a DOUBLE its 0.1 would not be 0.1."""
    numbers = all((column.is_number or column.is_boolean) and column.type != "FLOAT" for column in columns)
    return numbers or columns[0].type == columns[1].type or all(column.is_moment for column in columns)


@sql_function(example=_GUESSES + "FROM classification_metrics('guesses', 'churned', 'guess')")
def classification_metrics(call: Call, source: Source, actual: AnyColumn, predicted: AnyColumn) -> str:
    """Gives the `precision`, `recall` and `f1` of each `label`, and the overall `accuracy`.

    `n` counts the rows that have the label, and `missing` the incomplete rows. `precision` is NULL for a label that is
    never predicted, and `recall` for one that never occurs.
    """
    columns = ["label", "n", "precision", "recall", "f1", "accuracy", "missing"]
    return _on_cells(call, actual, predicted, template("classification_metrics"), columns, "label")


@sql_function(example=_GUESSES + "FROM confusion_matrix('guesses', 'churned', 'guess')")
def confusion_matrix(call: Call, source: Source, actual: AnyColumn, predicted: AnyColumn) -> str:
    """Gives the `count` of each pair of `actual` and `predicted` labels that occurs."""
    columns, order = ["actual", "predicted", "count"], "actual predicted"
    return _on_cells(
        call, actual, predicted, "FROM cells WHERE actual IS NOT NULL AND predicted IS NOT NULL", columns, order
    )


def _is_hit(call: Call, actual: Column, positive: Any) -> str:
    if isinstance(positive, str) and actual.is_text:
        problem = UserError(
            f"positive is {positive!r}, but column {actual.name!r} has '\0'; spell them alike, or pass a BOOLEAN column"
        )
        label = actual.as_text()
        is_near = f"{label} <> {literal(positive)} AND lower(trim({label})) = lower(trim({literal(positive)}))"
        return f"if({is_near}, {error_with(call.function, problem, label)}, {is_positive(actual, positive)})"
    if positive is not None:
        return is_positive(actual, positive)
    required = UserError(f"column {actual.name!r} is not boolean or 0/1; pass the value that is a hit as positive")
    if not (actual.is_boolean or actual.is_number):
        raise required
    label = actual.nan_as_null()
    return f"CASE WHEN {label} NOT IN (0, 1) THEN {refusal(call, required)} ELSE {label} = 1 END"


def is_positive(actual: Column, positive: Any) -> str:
    """SQL for whether the column holds the value `positive`; NULL where it is missing."""
    if isinstance(positive, list | dict):
        raise wrong("positive", f"one value of column {actual.name!r}", positive)
    label = actual.nan_as_null()
    if actual.is_text and not isinstance(positive, str):
        pair = Pair(actual, Column("positive", "BOOLEAN" if isinstance(positive, bool) else "DOUBLE"), "positive")
        return f"{pair.key(actual, label)} = {pair.key(pair.known, literal(positive))}"
    text = literal(positive) if isinstance(positive, str) else f"({literal(positive)})::VARCHAR"
    # A cast would round 0.6 to 1, and would not read 'true' as a number.
    exact = (actual.is_integer and not isinstance(positive, str)) or (actual.is_number and isinstance(positive, bool))
    number = int(positive) if isinstance(positive, bool) else positive
    value = literal(number) if exact else f"TRY_CAST({text} AS {actual.type})"
    return f"CASE WHEN {label} IS NOT NULL THEN {label} IS NOT DISTINCT FROM {value} END"


def _scored_hits(call: Call, actual: Column, score: Column, positive: Any) -> tuple[dict[str, str], dict[str, str]]:
    """The inputs, and what a template raises if they have no hit or no score."""
    unmatched = UserError(f"positive is {positive!r}, which column {actual.name!r} never holds; pass one of its values")
    without_positives = "true" if positive is None else refusal(call, unmatched)
    no_scores = UserError(f"column {score.name!r} in score is NULL in every row; if it is from a MAP, check the key")
    refusals = {"without_positives": without_positives, "without_scores": refusal(call, no_scores)}
    return {"hit": _is_hit(call, actual, positive), "score": finite(call, score)}, refusals


def ranking(
    call: Call, actual: Column, score: Column, positive: Any, query: str = "FROM thresholds", grp: str = ""
) -> tuple[dict[str, str], str]:
    """The inputs, and `query` behind the CTEs `totals` and `thresholds`."""
    inputs, refusals = _scored_hits(call, actual, score, positive)
    return inputs, template("thresholds", grp=grp or group_of_input(call), query=query, **refusals)


def calibration(call: Call, actual: Column, score: Column, positive: Any, bins: int) -> tuple[dict[str, str], str]:
    """The inputs, and a query for each bin."""
    inputs, refusals = _scored_hits(call, actual, score, positive)
    outside = UserError(f"column {score.name!r} in score has a value outside 0 to 1; pass a probability")
    return inputs, template("calibration", bins=bins, no_probability=refusal(call, outside), **refusals)


@sql_function(example=_RISKS + "FROM ranking_metrics('risks', 'churned', 'risk', depth := 0.2)")
def ranking_metrics(
    call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None, depth: Depth = 0.1
) -> str:
    """Measures how well high scores find the rows where `actual` is `positive` (by default true or 1).

    Gives `n`, `missing`, `base_rate`, `auc`, `average_precision`, and the `precision`, `recall` and `lift` of
    inspecting the top `depth` of the rows. A tie at that cut counts pro rata. Rows with no `actual` are `missing`, and
    left out. Rows with no score are `unscored`, and rank last.
    """
    query = template("ranking_metrics", grp=group_of_input(call), depth=literal(depth), auc=template("auc"))
    columns = ["n", "missing", "base_rate", "auc", "average_precision", "precision", "recall", "lift", "unscored"]
    return summary(call, *ranking(call, actual, score, positive, query), columns)


def _curve(call: Call, actual: Column, score: Column, positive: Any, *columns: str) -> str:
    inputs, thresholds = ranking(call, actual, score, positive)
    return summary(call, inputs, thresholds, ["threshold", *columns], "inspected")


@sql_function(example=_RISKS + "FROM pr_curve('risks', 'churned', 'risk')")
def pr_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """Gives the `precision` and `recall` of flagging the scores at or above each `threshold`, highest first."""
    return _curve(call, actual, score, positive, "precision", "recall")


@sql_function(example=_RISKS + "FROM roc_curve('risks', 'churned', 'risk')")
def roc_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """Gives the false and true positive rates, `fpr` and `tpr`, at each `threshold`, highest first."""
    return _curve(call, actual, score, positive, "fpr", "tpr")


@sql_function(example=_RISKS + "FROM lift_curve('risks', 'churned', 'risk')")
def lift_curve(call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None) -> str:
    """Shows what inspecting the rows at or above each `threshold` would find.

    `depth` is the share of the rows that are inspected, `gain` the share of the hits that are found, and `lift` is
    `gain` divided by `depth`.
    """
    return _curve(call, actual, score, positive, "depth", "gain", "lift")


@sql_function(
    example="WITH risks AS (SELECT churned, 1 / (1 + visits) AS risk FROM customers)\n"
    "FROM calibration_curve('risks', 'churned', 'risk')"
)
def calibration_curve(
    call: Call, source: Source, actual: AnyColumn, score: NumberColumn, positive: Any = None, bins: Bins = 10
) -> str:
    """Shows whether probabilities mean what they say, with a row for each `bin` of scores.

    `predicted` is the mean score of the bin's `n` rows, and `observed` is their share of hits. The `bins` are equal
    parts of the range from 0 to 1, numbered from 1. An empty one has no row, and incomplete rows are left out.
    """
    return summary(
        call, *calibration(call, actual, score, positive, bins), ["bin", "n", "predicted", "observed"], "bin"
    )
