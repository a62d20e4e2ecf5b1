"""Models as the result of `train` and `tune`."""

from __future__ import annotations

from duckmine.encode.arrow import Columns
from duckmine.models.arguments import method_of
from duckmine.models.model import Model
from duckmine.models.signature import features_sql
from duckmine.models.storage import STORED, write_models
from duckmine.plan.call import Call
from duckmine.runtime.lazy import np

MODEL_COLUMNS = {**STORED, "classes": "VARCHAR[]"}


def _prediction_type(call: Call) -> str:
    task = method_of(call).task
    if task == "classification":
        return call["target"].column.type
    return "INTEGER" if task == "clustering" else "DOUBLE"


def model_columns(call: Call, columns: dict[str, str]) -> dict[str, str]:
    first = {name: columns[name] for name in ("format_version", "method", "target")}
    typed = {
        "features": features_sql(call["features"].features),
        "classes": f"{columns.pop('classes')}::{_prediction_type(call)}[]",
    }
    return first | typed | columns


def written(call: Call, models: list[Model], order: np.ndarray | None = None) -> Columns:
    """A row for each model or member of a cohort, or those rows in that `order`."""
    target = call["target"].column.name if method_of(call).has_target else None
    columns = write_models(models, target, _prediction_type(call))
    if order is None or (np.diff(order) > 0).all():
        return columns
    return {name: column.take(order) for name, column in columns.items()}
