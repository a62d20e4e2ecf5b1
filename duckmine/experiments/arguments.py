"""The kinds of argument that `ab_test` has of its own."""

from __future__ import annotations

import json
from typing import Annotated, Any, NamedTuple

from duckmine.encode.together import TogetherInput
from duckmine.plan.call import Call, Kind, Parameter
from duckmine.plan.kinds import ColumnName, ColumnNames, Number, as_names, wrong
from duckmine.plan.schema import Column
from duckmine.runtime.errors import UserError

_MOST_CANDIDATES = 32
_AMOUNT = "a boolean or a number", lambda column: column.is_number or column.is_boolean


class Metric(NamedTuple):
    column: Column
    per: Column | None
    before: Column | None


def metrics_of(call: Call) -> list[Metric]:
    absent = [None] * len(call["metrics"])
    return list(map(Metric, call["metrics"], call["per"] or absent, call["before"] or absent))


def is_an_id(column: Column) -> bool:
    return (column.is_text or column.is_number) and column.name.lower().endswith("id")


class _MetricNames(ColumnName):
    """A column may come twice, as with two denominators."""

    def check(self, name: str, value: Any, call: Call) -> list[Column]:
        if value == []:
            raise UserError(f"{name} names no column; name at least one")
        return [self.resolve(name, each, call) for each in as_names(name, value)]


class _OneForEachMetric(ColumnName):
    """One name stands for all metrics, and a NULL in a list for none."""

    def check(self, name: str, value: Any, call: Call) -> list[Column | None]:
        count = len(as_names("metrics", call.values["metrics"]))
        names = value if isinstance(value, list) else [value] * count
        if len(names) != count:
            raise UserError(f"{name} lists {len(names)} columns for {count} metrics; give one for each, or NULL")
        return [None if each is None else ColumnName.check(self, name, each, call) for each in names]


class _VariantName(Kind):
    def check(self, name: str, value: Any, call: Call) -> str:
        if isinstance(value, list | dict):
            raise wrong(name, "one value of the variant's column", value)
        return value if isinstance(value, str) else json.dumps(value)


class _PlannedShares(Kind):
    def check(self, name: str, value: Any, call: Call) -> dict[str, float] | list[float]:
        expected = "a number above 0 for each variant, such as {control: 0.9, new: 0.1}"
        one = Number(expected, lambda share: 1e-100 < share < 1e100)
        if not isinstance(value, dict | list) or len(value) < 2:
            raise wrong(name, expected, value)
        if isinstance(value, list):
            return [one.check(name, share, call) for share in value]
        return {variant: one.check(name, share, call) for variant, share in value.items()}


class _UnitColumns(ColumnNames):
    """Left out, it gives the other columns that could name a unit. A fraction does not, unless it is called an id."""

    def parameters(self, name: str, default: Any) -> list[Parameter]:
        return super().parameters(name, None)

    def check(self, name: str, value: Any, call: Call) -> Any:
        if value is not None:
            return TogetherInput(super().check(name, value, call), given=True)
        taken = call.named_columns()
        others = [column for column in call.table.columns if column not in taken]
        ids = list(filter(is_an_id, others))
        rest = [c for c in others if (c.is_text or c.is_integer or c.is_moment) and c not in ids]
        return TogetherInput([*ids, *rest][:_MOST_CANDIDATES], given=False)


Metrics = Annotated[list[Column], _MetricNames(*_AMOUNT)]
Denominators = Annotated[list[Column | None], _OneForEachMetric(*_AMOUNT)]
Covariates = Annotated[list[Column | None], _OneForEachMetric(*_AMOUNT)]
Control = Annotated[str, _VariantName()]
Shares = Annotated[dict[str, float] | list[float], _PlannedShares()]
Units = Annotated[TogetherInput, _UnitColumns()]
