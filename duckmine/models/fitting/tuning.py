"""The plan and the steps of `tune`. One step predicts the folds, SQL scores them, and a second step fits the winner."""

from __future__ import annotations

import itertools
import json
import math
from functools import lru_cache
from typing import Any, NamedTuple

from duckmine.declare.steps import (
    Rows,
    plan_summary,
    summary_step,
    whole_step,
)
from duckmine.encode.arrow import Columns
from duckmine.encode.groups import read_inputs, select_inputs
from duckmine.models.fitting.arguments import checked_options, declared_options, methods_of, recipe_with
from duckmine.models.fitting.folds import folds_of, with_entities
from duckmine.models.fitting.one_model import Recipe, final_model
from duckmine.models.fitting.validation import (
    PREDICTIONS,
    fold_figures,
    metrics_of,
    own_loss_of,
    predict_folds,
)
from duckmine.models.format.writing import MODEL_COLUMNS, model_columns, written
from duckmine.models.inputs.levels_present import Labelled
from duckmine.models.inputs.preprocessing import as_struct
from duckmine.models.model import Model
from duckmine.plan.call import Call
from duckmine.plan.kinds import Choice
from duckmine.plan.side_tables import SideTable
from duckmine.plan.source import GROUP
from duckmine.plan.sql import literal, template
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np
from duckmine.runtime.side_by_side import parallel_groups

_MOST_CANDIDATES = 1_000
_HIGHER_IS_BETTER = ("accuracy", "f1", "auc", "r2")
_TUNED = "__duckmine_tuned"


class Candidate(NamedTuple):
    """`varied` has the options that the grid set."""

    recipe: Recipe
    varied: dict[str, Any]


def candidates_of(call: Call) -> list[Candidate]:
    """Each method with every combination of the grid's values for the options that it has."""
    methods, candidates = methods_of(call), []
    keys = list(dict.fromkeys(option.name for method in methods for option in declared_options(method)))
    fixed, grid = (as_struct(name, call.values[name], keys, "method") for name in ("options", "grid"))
    for key in fixed.keys() & grid.keys():
        raise UserError(f"{key} is in both options and grid; leave it out of one")
    for method in methods:
        own = {option.name for option in declared_options(method)}
        searched = method.grid if call.values["grid"] is None else grid
        lists = {k: v if isinstance(v, list) else [v] for k, v in searched.items() if k in own and k not in fixed}
        if not 0 < math.prod(map(len, lists.values())) <= _MOST_CANDIDATES:
            raise UserError(f"grid must give a method 1 to {_MOST_CANDIDATES:,} candidates; change its lists")
        for values in itertools.product(*lists.values()):
            varied = dict(zip(lists, values, strict=True))
            given = {name: value for name, value in (fixed | varied).items() if name in own and value is not None}
            candidates.append(Candidate(recipe_with(call, method, checked_options(call, method, given)), varied))
    return candidates


def _recipes_of(call: Call) -> list[Recipe]:
    return [candidate.recipe for candidate in candidates_of(call)]


@lru_cache(maxsize=1)  # each trial of each group asks
def _metric_of(call: Call) -> str:
    """The metric is by default what the candidates minimise."""
    recipes = _recipes_of(call)
    metrics, is_absolute = metrics_of(recipes), all(recipe.options.get("loss") == "absolute" for recipe in recipes)
    default = metrics[-1] if metrics[-1] == own_loss_of(recipes[0]) else "mae" if is_absolute else "mse"
    return Choice(*metrics).check("metric", call["metric"] or default, call)


def _predict_candidates(
    call: Call, fingerprints: np.ndarray, features: Any, target: Any, weight: Any, together: Any, time: Any
) -> Columns:
    """A candidate's number stands in `repeat`."""
    recipes, rows = _recipes_of(call), with_entities(Labelled(features, target, weight, together, time))
    answers = predict_folds(recipes, rows, folds_of(call, rows, fingerprints), None)
    return {**answers, "repeat": [place % len(recipes) for place in answers["place"]]}


_trial_folds = summary_step("tune_folds", _predict_candidates, PREDICTIONS)


def _ranked(call: Call, trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Best first, and the first in the grid among equals. A candidate that scored fewer rows had an easier task."""
    sign = -1 if _metric_of(call) in _HIGHER_IS_BETTER else 1
    scored = [trial for trial in trials if trial["mean"] is not None]
    if len({trial["n"] for trial in scored}) > 1:
        raise UserError("some methods cannot score rows with missing values; pass preprocess := {impute: 'median'}")
    return sorted(scored, key=lambda trial: (sign * float(f"{trial['mean']:.10g}"), trial["candidate"]))


def _common_method(candidates: list[Candidate], ranked: dict[int, list[dict[str, Any]]]) -> str:
    """The models of one table share their method: the one that wins in the most rows."""
    rows_won = {candidate.recipe.method.name: 0.0 for candidate in candidates}
    for best, *_ in ranked.values():
        rows_won[candidates[best["candidate"]].recipe.method.name] += best["n"]
    return max(rows_won, key=rows_won.__getitem__)


def _with_trials(model: Model, call: Call, candidates: list[Candidate], trials: list[dict[str, Any]]) -> Model:
    tried = [candidates[trial["candidate"]] for trial in trials]
    texts = [[each.recipe.method.name, json.dumps(each.varied), _metric_of(call)] for each in tried]
    figures = [[trial["mean"], trial["std_error"]] for trial in trials]
    model.parameters |= {"trials": np.array(texts, object), "trial_figures": np.array(figures, float)}
    return model


@whole_step({GROUP: "INTEGER", **MODEL_COLUMNS})
def _fit_winners(call: Call, rows: Rows) -> Columns:
    data, groups = read_inputs(call, rows.table())
    labelled, candidates = Labelled.of(data), candidates_of(call)
    ranked = {each["number"]: _ranked(call, each["trials"]) for each in rows.tables["trials"].to_pylist()}
    ranked = {group: trials for group, trials in ranked.items() if trials}
    if not (ranked or call.by):
        raise UserError(f"no fold has a value for the metric {_metric_of(call)!r}; pass another metric or fewer folds")
    method = _common_method(candidates, ranked)

    def fit_winner(index: int) -> Model | None:
        trials = ranked.get(groups.ids[index], [])
        recipes = (candidates[trial["candidate"]].recipe for trial in trials)
        recipe = next((each for each in recipes if each.method.name == method), None)
        if recipe is None:
            return None
        model = final_model(recipe, labelled.only(slice(*groups.offsets[index : index + 2])))
        return _with_trials(model, call, candidates, trials)

    winners = parallel_groups(fit_winner, range(len(groups)), groups.sizes)
    models = {group: model for group, model in zip(groups.ids.tolist(), winners, strict=True) if model}
    return {GROUP: list(models), **written(call, list(models.values()))}


def plan_tuning(call: Call) -> str:
    source = call.source.sql
    call = call.with_source(_TUNED, {})
    sent, figures = select_inputs(call), fold_figures(call, _recipes_of(call))
    figure = "{candidate: answers.repeat, metric: answers.metric, value: answers.value}"
    kept = {GROUP: f"answers.{GROUP}", "__duckmine_figure": figure}
    scored = plan_summary(call, _trial_folds, sent, kept, then=figures)
    trials = template("trials", scored=scored, metric=literal(_metric_of(call)))
    columns = model_columns(call, {name: f"answers.{name}" for name in MODEL_COLUMNS})
    tables = {"trials": SideTable.of("__duckmine_trials", "number", "trials")}
    winners = plan_summary(call, _fit_winners, sent, columns, tables=tables)
    return (
        f"WITH {_TUNED} AS MATERIALIZED (FROM {source}), __duckmine_trials AS MATERIALIZED ({trials}) FROM ({winners})"
    )
