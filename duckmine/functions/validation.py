"""Splitting rows into folds, and judging a method on rows that it has not seen."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare import (
    Call,
    Column,
    ColumnName,
    ColumnNames,
    Columns,
    Fingerprints,
    FoldCount,
    Groups,
    Kind,
    LabelSet,
    LabelsWithGaps,
    Number,
    Parameter,
    TooFewRows,
    UserError,
    np,
    pa,
    row_function,
    summary_function,
    up_to,
)
from duckmine.encode.inputs import FingerprintInput, Input, LabelInput
from duckmine.encode.together import LOOKED_FOR
from duckmine.functions.evaluation import is_positive
from duckmine.models.fitting.arguments import (
    ReadLater,
    Target,
    Together,
    TrainingFeatures,
    Weights,
    method_of,
    recipe_of,
    require_target,
)
from duckmine.models.fitting.folds import folds_of, own_folds, sets_of, with_entities
from duckmine.models.fitting.times import Gap, Time
from duckmine.models.fitting.validation import PREDICTIONS, fold_figures, predict_folds
from duckmine.models.inputs.levels_present import Labelled
from duckmine.plan.sql import sort_key

Repeats = Annotated[int, up_to(1000)]
TestShare = Annotated[float, Number("a share between 0 and 1, such as 0.3", lambda value: 0 < value < 1)]


class _Tuples(LabelInput):
    """Several columns as one label."""

    def __init__(self, columns: list[Column]) -> None:
        super().__init__(columns[0], keep_missing=True)
        self.columns = columns

    def select(self) -> list[str]:
        key = sort_key(*(column.sql for column in self.columns))
        return super().select() if len(self.columns) == 1 else [key, "''"]


class _Strata(ColumnNames):
    def check(self, name: str, value: Any, call: Call) -> Any:
        columns = super().check(name, value, call)
        return _Tuples(columns) if columns else None


class _Units(Kind):
    """A hash of what is dealt: the columns `together`, or else the whole row. Takes no argument."""

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return []

    def check(self, name: str, value: Any, call: Call) -> Input:
        together = ColumnNames().check("together", call.values["together"] or [], call)
        return FingerprintInput(together or call.table.columns)


Units = Annotated["np.ndarray", _Units()]


def _fold_or_test(call: Call, columns: dict[str, str]) -> dict[str, str]:
    return {"fold": columns["fold"]} if call["test"] is None else {"is_test": f"{columns['fold']} = 1"}


@row_function(
    adds={"fold": "INTEGER"},
    example="SELECT fold, count(*), avg(churned::INTEGER)\n"
    "FROM folds('customers', folds := 5, stratify := 'churned') GROUP BY fold ORDER BY fold",
    finish=_fold_or_test,
)
def folds(
    units: Units,
    groups: Groups,
    seed: int,
    folds: FoldCount = 10,
    test: TestShare | None = None,
    stratify: Annotated[LabelSet, _Strata()] | None = None,
    together: Annotated[list[Column], ColumnNames()] | None = None,
) -> Columns:
    """Adds `fold`, from 1, in folds of even size; or with `test := 0.3`, `is_test` for that share of the rows.

    `stratify` names columns whose values are spread evenly. Rows that agree on the columns `together` stay on one
    side; such sets are then what is counted. The split depends on `seed` and on each row's values, not on row order.
    """
    from duckmine.kernels.space.splitting import deal, hold_out, shuffled

    strata, offsets = None if stratify is None else stratify.codes, groups.offsets
    if together:
        set_of_row, units, strata, offsets = sets_of(units, strata, offsets)
    needed, reason = (folds, f"folds := {folds}") if test is None else (2, "test")
    counts = np.diff(offsets)
    if not groups.grouped and counts[0] < needed:
        raise TooFewRows(needed, int(counts[0]), reason, "sets of rows" if together else "rows")
    order = shuffled(units, strata, offsets, seed, 1)
    dealt = deal(order, offsets, folds) if test is None else hold_out(order, offsets, test)
    too_small = np.repeat(counts < needed, groups.sizes) if counts.min() < needed else None
    return {"fold": pa.array(dealt[set_of_row] if together else dealt, mask=too_small)}


class _Hits(Input):
    def __init__(self, sql: str) -> None:
        self.sql = sql

    def select(self) -> list[str]:
        return [f"coalesce({self.sql}, false)"]

    def read(self, columns: list) -> np.ndarray:
        hits = columns[0].to_numpy()
        if not hits.any():
            raise UserError("positive matches no row of the target; pass one of its values")
        return hits


class _Positive(Kind):
    def check(self, name: str, value: Any, call: Call) -> Input:
        if method_of(call).task != "classification":
            raise UserError("positive is for classifiers; leave it out")
        return _Hits(is_positive(ColumnName().check("target", call.values["target"], call), value))


Hits = Annotated["np.ndarray", _Positive()]


def _with_typed_fold(call: Call, columns: dict[str, str]) -> dict[str, str]:
    require_target(method_of(call), "validate")
    if call["fold"] is not None and call["repeats"] > 1:
        raise UserError("repeats would give the same folds again when fold is given; leave one out")
    if call["time"] is not None and (call["fold"] is not None or call["repeats"] > 1):
        raise UserError("time makes its own folds, once; leave out fold and repeats")
    fold = f"{columns['fold']}::{'INTEGER' if call['fold'] is None else call['fold'].column.type}"
    return {"repeat": columns["repeat"], "fold": fold, "metric": "answers.metric", "value": "answers.value"}


@summary_function(
    returns=PREDICTIONS,
    example="SELECT metric, round(avg(value), 3) AS mean\n"
    "FROM cross_validate('customers', ['visits', 'member'], 'churned', 'logistic_regression', folds := 5)\n"
    "GROUP BY metric ORDER BY metric",
    finish=_with_typed_fold,
    then=lambda call: fold_figures(call, [recipe_of(call)]),
    draws=True,
)
def cross_validate(
    call: Call,
    fingerprints: Fingerprints,
    features: TrainingFeatures,
    target: Target = False,
    method: ReadLater = None,
    options: ReadLater = None,
    preprocess: ReadLater = None,
    folds: FoldCount = 10,
    repeats: Repeats = 1,
    fold: LabelsWithGaps | None = None,
    positive: Hits | None = None,
    weight: Weights | None = None,
    time: Time | None = None,
    together: Together = LOOKED_FOR,
    gap: Gap = None,
) -> Columns:
    """Trains on all folds but one and scores that one, for each: `repeat`, `fold`, `metric`, `value`.

    The metrics are `n` (test rows scored) and `missing` (those with no target or no prediction), then `mae`, `mse`,
    `nmse` (against the training mean) and `r2`, or `accuracy`, `f1` and `auc` (of the class `positive`, else the mean
    over classes) and `log_loss`. The other arguments are those of `train`; `preprocess` is learned anew in each fold,
    and `weight` counts in the metrics too. Boosting a quantile or a count adds `pinball_loss` or `poisson_deviance`.
    Folds are stratified for a classifier. The rows of one customer or day share a fold, as do copies of a row. It finds
    such rows itself, or by the columns `together`; `together := []` takes rows as independent. `fold` names a column of
    your own folds, in which NULL means always training. With `time`, the folds are stretches of that column, and each
    is scored by a model of the rows that lie over `gap` before it.
    """
    hit = None
    if positive is not None:
        hit = int(target.codes[positive][0]) if positive.any() else -1  # a group may lack the class
    rows = with_entities(Labelled(features, target, weight, together, time))
    tests = folds_of(call, rows, fingerprints, repeats) if fold is None else own_folds(fold)
    return predict_folds([recipe_of(call)], rows, tests, hit)
