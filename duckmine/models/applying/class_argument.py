"""The argument `class`, which names one of a classifier's labels by value."""

from __future__ import annotations

import json
from typing import Annotated, Any

from duckmine.models.model import Model
from duckmine.plan.call import LAST, Call, Kind
from duckmine.plan.kinds import wrong
from duckmine.plan.matching import Matcher, Pair
from duckmine.plan.schema import Column, shown
from duckmine.runtime.errors import UserError
from duckmine.runtime.lazy import np

_TYPE_OF_CLASS = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}


class _Label(Kind):
    def __init__(self, position: int = Kind.position) -> None:
        self.position = position

    def check(self, name: str, value: Any, call: Call) -> Any:
        if type(value) not in _TYPE_OF_CLASS:
            raise wrong(name, "one label", value)
        return value


Label = Annotated[Any, _Label()]
LastLabel = Annotated[Any, _Label(LAST)]


def class_places(wanted: Any, models: list[Model]) -> np.ndarray:
    """For each model, the place of that class among its labels, or -1."""
    if models[0].method.task != "classification":
        raise UserError(
            f"class is for classifiers, and the model has the method {models[0].method.name!r}; leave it out"
        )
    text = wanted if isinstance(wanted, str) else json.dumps(wanted)
    pair = Pair(Column("class", _TYPE_OF_CLASS[type(wanted)]), Column("class", "VARCHAR"), "the model")
    if models[0].classes.type != "VARCHAR":
        pair = Pair(pair.new, Column("class", models[0].classes.type), "the model")
    places = np.array([Matcher([pair], [(label,) for label in model.labels]).place((text,)) for model in models])
    if (places < 0).all():
        labels = ", ".join(map(shown, models[0].labels[:10]))
        raise UserError(f"class is {shown(text)}, which the model does not predict; pass one of its labels, {labels}")
    return places
