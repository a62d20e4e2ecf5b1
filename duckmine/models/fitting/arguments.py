"""The arguments that `train` and `cross_validate` share."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureKind
from duckmine.encode.inputs import ColumnInput, Input
from duckmine.encode.together import Identifiers, TogetherKind
from duckmine.models.fitting.one_model import Recipe
from duckmine.models.fitting.times import TimeKind, Times
from duckmine.models.inputs.columns import ModelInput, WeightInput, target_input
from duckmine.models.inputs.preparation import Feature
from duckmine.models.inputs.preprocessing import as_struct, checked_preprocess
from duckmine.models.methods.stored_trees import TreeMethod
from duckmine.models.model import Method, all_methods
from duckmine.plan.call import LAST, REQUIRED, Argument, Kind
from duckmine.plan.kinds import Choice, ColumnName, ColumnNames, Count, Share, unsuitable
from duckmine.plan.schema import Column
from duckmine.plan.signatures import arguments_of, kind_of
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.plan.call import Call

_FOR_CLASSIFIERS = [
    Argument("balance", kind_of(bool), False),
    Argument("self_train", kind_of(Share), None),
    Argument("self_train_rounds", kind_of(Count), 10),
]


def is_listed_as_categorical(call: Call, column: Column) -> bool:
    return column in ColumnNames().check("categorical", call.values["categorical"] or [], call)


def methods_of(call: Call) -> list[Method]:
    """The method is by default boosting, for the kind of target. Only `tune`, which has a `grid`, takes several."""
    named = call.values["method"]
    if named is None:
        return [_default_method(call)]
    names = named if isinstance(named, list) and named and "grid" in call.values else [named]
    methods = list(dict.fromkeys(all_methods()[Choice(*all_methods()).check("method", each, call)] for each in names))
    if len({method.task for method in methods}) > 1:
        raise UserError("method lists methods for different kinds of target; keep the classifiers, or the others")
    if "grid" in call.values:
        require_target(methods[0], "tune")
    return methods


def require_target(method: Method, verb: str) -> None:
    if not method.has_target:
        remedy = "use choose_k" if method.task == "clustering" else "judge its scores with ranking_metrics"
        raise UserError(f"method {method.name!r} has no target to {verb} against; {remedy}")


def method_of(call: Call) -> Method:
    return methods_of(call)[0]


def _default_method(call: Call) -> Method:
    if call.values["target"] is None:
        raise UserError(
            "target is required; name the column to predict, or pass method := 'kmeans' or 'isolation_forest'"
        )
    target = ColumnName().check("target", call.values["target"], call)
    is_number = target.is_numeric and not (target.is_boolean or is_listed_as_categorical(call, target))
    return all_methods()["regression_boosting" if is_number else "classification_boosting"]


@cache
def declared_options(method: Method) -> list[Argument]:
    own = arguments_of(type(method).fit, supplied=("self", "sample", "samples"))
    return own + _FOR_CLASSIFIERS * (method.task == "classification")


def checked_options(call: Call, method: Method, value: Any) -> dict[str, Any]:
    """Every option of the method, from that struct or else by default."""
    declared = declared_options(method)
    given = as_struct("options", value, [option.name for option in declared], repr(method.name))
    options = {}
    for option in declared:
        name, default = option.name, option.default
        if name not in given and default is REQUIRED:
            raise UserError(f"method {method.name!r} needs the option {name}; pass options := {{{name}: ...}}")
        options[name] = option.kind.check(name, given[name], call) if name in given else default
    return options


def _options(call: Call) -> dict[str, Any]:
    return checked_options(call, method_of(call), call.values["options"])


def _starting_labels(call: Call) -> str | None:
    """The column that the method's `labels_option` names. It takes the place of a target."""
    options = {} if "grid" in call.values else _options(call)
    init = options.get(method_of(call).labels_option or "")
    return init if isinstance(init, str) else None


class _Target(ColumnName):
    """Has the default False in place of None, so that it is checked also when it is absent."""

    def parameters(self, name: str, default: Any) -> list:
        return super().parameters(name, None)

    def check(self, name: str, value: Any, call: Call) -> Input | None:
        method = method_of(call)
        if (value is None) == method.has_target:
            remedy = "name the column to predict" if value is None else "leave it out"
            raise UserError(f"method {method.name!r} {'needs a' if value is None else 'takes no'} target; {remedy}")
        name, value = (name, value) if value is not None else ("init", _starting_labels(call))
        if value is None:
            return None
        column = super().check(name, value, call)
        is_categorical = name == "init" or is_listed_as_categorical(call, column)
        return target_input(column, method.task, is_categorical, is_guessed=call.values["method"] is None)


class _Weight(ColumnInput):
    position = LAST

    def check(self, name: str, value: Any, call: Call) -> Input:
        for method in methods_of(call):
            if not method.takes_weights:
                raise UserError(f"method {method.name!r} takes no weight; leave it out, or use boosting")
        return super().check(name, value, call)


class _TrainingTime(TimeKind):
    def check(self, name: str, value: Any, call: Call) -> Input:
        if not (method := method_of(call)).takes_times:
            raise UserError(f"method {method.name!r} holds no rows out by time; leave time out, or use boosting")
        return super().check(name, value, call)


class _Together(TogetherKind):
    """Unless it is given, other columns are sent only to a call that holds rows out."""

    def check(self, name: str, value: Any, call: Call) -> Any:
        method = method_of(call)
        if value and not method.has_target:
            raise UserError(f"method {method.name!r} holds no rows out; leave together out")
        is_needed = "folds" in call.values or method.holds_rows_out(_options(call))
        return super().check(name, value, call) if value or is_needed else None


def _logged_column(call: Call, name: str, features: list[Feature]) -> Column:
    column = ColumnName().check("log", name, call)
    kind = dict(features).get(column)
    if kind is None:
        raise UserError(f"preprocess has column {column.name!r} in log, which is not a feature; leave it out of log")
    if kind not in ("number", "vector") or column.is_boolean or column.is_moment:
        raise unsuitable(
            column, f"preprocess has column {column.name!r} in log, which is no amount; leave it out of log"
        )
    return column


class _TrainingFeatures(FeatureKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        given, preprocess = super().check(name, value, call), checked_preprocess(call.values["preprocess"])
        if any(method.counts_booleans for method in methods_of(call)):
            booleans = [column for column in given.columns if column.is_boolean]
            given = replace(given, categorical=given.categorical + booleans)
        start = _starting_labels(call)
        columns = [column for column in given.columns if start is None or column != call.table.find(start)]
        if call.values["target"] and (target := ColumnName().check("target", call.values["target"], call)) in columns:
            raise UserError(f"the target {target.name!r} is also among the features; leave it out of them")
        kind = ColumnName("text", lambda column: column.is_text)
        texts = list(dict.fromkeys(kind.check("text", each, call) for each in preprocess.get("text", ())))
        for column in set(texts) - set(columns):
            raise UserError(f"preprocess names the text column {column.name!r}, which is not a feature; add it to them")
        features = [Feature(column, given.type_of(column) or "") for column in columns if column not in texts]
        features += [Feature(column, "text") for column in texts]
        if "log" in preprocess:
            preprocess["log"] = [_logged_column(call, each, features).name for each in preprocess["log"]]
        if "grid" not in call.values:
            method_of(call).refuse_unsuitable(features, _options(call), preprocess)
        # Trees draw rows by their values' codes. A regression keeps an ENUM's order, for its baseline.
        draws_rows = any(isinstance(method, TreeMethod) and method.has_target for method in methods_of(call))
        return ModelInput(tuple(features), preprocess, call.table, given.categorical, enums_as_text=draws_rows)


def recipe_with(call: Call, method: Method, options: dict[str, Any]) -> Recipe:
    inputs, target = call["features"], call["target"] and call["target"].column
    has_enum_target = method.task == "classification" and target.is_enum
    return Recipe(
        method, options, inputs.features, inputs.preprocess, call["seed"], target and target.name, has_enum_target
    )


def recipe_of(call: Call) -> Recipe:
    return recipe_with(call, method_of(call), _options(call))


TrainingFeatures = Annotated[FeatureSet, _TrainingFeatures()]
Target = Annotated[Any, _Target()]
Weights = Annotated["np.ndarray", _Weight(WeightInput, "a number", lambda column: column.is_number)]
TrainingTime = Annotated[Times, _TrainingTime()]
Together = Annotated[Identifiers, _Together()]
ReadLater = Annotated[Any, Kind()]
"""`method`, `options` and `preprocess`, which `recipe_of` reads together."""
