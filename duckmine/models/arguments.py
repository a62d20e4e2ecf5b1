"""The arguments that `train` and `cross_validate` share."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.encode.features import FeatureKind
from duckmine.encode.inputs import Input
from duckmine.models.inputs import ModelInput, target_input
from duckmine.models.model import Method, all_methods
from duckmine.models.preparation import Feature
from duckmine.models.preprocess import as_struct, checked_preprocess
from duckmine.models.training import Recipe
from duckmine.plan.call import REQUIRED, Argument, Kind
from duckmine.plan.kinds import Choice, ColumnName, ColumnNames, Count, Share
from duckmine.plan.signatures import arguments_of, kind_of
from duckmine.runtime.errors import UserError

if TYPE_CHECKING:
    from duckmine.plan.call import Call

_FOR_CLASSIFIERS = [
    Argument("balance", kind_of(bool), False),
    Argument("self_train", kind_of(Share), None),
    Argument("self_train_rounds", kind_of(Count), 10),
]


def method_of(call: Call) -> Method:
    return all_methods()[Choice(*all_methods()).check("method", call.values["method"], call)]


@cache
def _declared_options(method: Method) -> list[Argument]:
    own = arguments_of(type(method).fit, supplied=("self", "sample", "samples"))
    return own + _FOR_CLASSIFIERS * (method.task == "classification")


def _options(call: Call) -> dict[str, Any]:
    method = method_of(call)
    declared = _declared_options(method)
    given = as_struct("options", call.values["options"], [option.name for option in declared], repr(method.name))
    options = {}
    for option in declared:
        name, default = option.name, option.default
        if name not in given and default is REQUIRED:
            raise UserError(f"method {method.name!r} needs the option {name}; pass options := {{{name}: ...}}")
        options[name] = option.kind.check(name, given[name], call) if name in given else default
    return options


def _starting_labels(call: Call) -> str | None:
    """The column that the method's `labels_option` names. It takes the place of a target."""
    init = _options(call).get(method_of(call).labels_option or "")
    return init if isinstance(init, str) else None


class _Target(ColumnName):
    """Has the default False in place of None, so that it is checked also when it is absent."""

    def parameters(self, name: str, default: Any) -> list:
        return super().parameters(name, None)

    def check(self, name: str, value: Any, call: Call) -> Input | None:
        method = method_of(call)
        if (value is None) != (method.task == "clustering"):
            remedy = "name the column to predict" if value is None else "leave it out"
            raise UserError(f"method {method.name!r} {'needs a' if value is None else 'takes no'} target; {remedy}")
        name, value = (name, value) if value is not None else ("init", _starting_labels(call))
        if value is None:
            return None
        column = super().check(name, value, call)
        is_categorical = name == "init" or column in ColumnNames().check(
            "categorical", call.values["categorical"] or [], call
        )
        return target_input(column, method.task, is_categorical)


class _Features(FeatureKind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        given, preprocess = super().check(name, value, call), checked_preprocess(call.values["preprocess"])
        if method_of(call).counts_booleans:
            given.categorical += [column for column in given.columns if column.is_boolean]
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
        return ModelInput(tuple(features), preprocess, call.table, given.categorical)


def recipe_of(call: Call) -> Recipe:
    inputs, target = call["features"], call["target"] and call["target"].column.name
    return Recipe(method_of(call), _options(call), inputs.features, inputs.preprocess, call["seed"], target)


TrainingFeatures = Annotated[FeatureSet, _Features()]
Target = Annotated[Any, _Target()]
ReadLater = Annotated[Any, Kind()]
"""`method`, `options` and `preprocess`, which `recipe_of` reads together."""
