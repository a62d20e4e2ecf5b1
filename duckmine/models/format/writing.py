"""Models as the result of `train` and `tune`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from duckmine.encode.arrow import Columns, arrow_type, lists
from duckmine.models.fitting.arguments import method_of
from duckmine.models.format.layout import FORMAT_VERSION, HEADER, STORED, checksums_of, joined_arrays
from duckmine.models.format.signature import Signature, features_sql, without_enum
from duckmine.models.model import Model
from duckmine.plan.call import Call
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np, pa
from duckmine.text.options import TextOptions

MODEL_COLUMNS = {**STORED, "classes": "VARCHAR[]"}


def _prediction_type(call: Call) -> str:
    task = method_of(call).task
    if task == "classification":
        column = call["target"].column
        return "VARCHAR" if column.type == "JSON" else without_enum(column)  # a reader takes JSON for no classes
    return "INTEGER" if task == "clustering" else "DOUBLE"


def model_columns(call: Call, columns: dict[str, str]) -> dict[str, str]:
    first = {name: columns[name] for name in ("format_version", "method", "target")}
    typed = {
        "features": features_sql(call["features"].features),
        "classes": f"{columns.pop('classes')}::{_prediction_type(call)}[]",
    }
    return first | typed | columns


def written(call: Call, models: list[Model], order: np.ndarray | None = None) -> Columns:
    target = call["target"].column.name if method_of(call).has_target else None
    return write_models(models, target, _prediction_type(call), order)


def _as_row(model: Model, settings: tuple, signature: str) -> dict[str, Any]:
    """`settings` is the start of the header. A stack's row stands for one of each member."""
    arrays = {"labels": np.array(model.labels, object), "signature": np.array([signature], object)}
    arrays |= {f"preparation.{name}": array for name, array in model.preparation.arrays.items()}
    arrays |= {f"parameters.{name}": array for name, array in model.parameters.items()}
    if model.stack:
        arrays["preparation.sizes"] = np.tile(arrays["preparation.sizes"], (model.members, 1))
    joined = joined_arrays(arrays, model.stack)
    header = *settings, model.rows, joined["layout"]
    row = dict(zip(HEADER, header, strict=True)) | joined
    return row | {"checksum": checksums_of(header, joined), "classes": model.labels}


def write_models(
    models: Sequence[Model], target: str | None, prediction_type: str, order: np.ndarray | None = None
) -> Columns:
    """The columns `STORED`, and `classes` as text, for the models of one call.

    Each member of a stack has a row. The rows are taken in `order`, if there is one.
    """
    if not models:
        return {name: [] for name in MODEL_COLUMNS}
    preparation, rows = models[0].preparation, []
    preprocess = json.dumps(preparation.preprocess)
    signature = Signature(preparation.features, prediction_type, _word_rules(preparation.preprocess)).to_json()
    for model in models:
        checkpoint()
        settings = FORMAT_VERSION, model.method.name, target, json.dumps(model.options), preprocess
        rows.append(_as_row(model, settings, signature))
    owners = np.arange(len(models)).repeat([model.members for model in models])
    own = {"checksum": pa.array([checksum for row in rows for checksum in row["checksum"]])}
    for name in ("numbers", "integers"):
        values = np.concatenate([row[name].ravel() for row in rows]) if len(rows) > 1 else rows[0][name].ravel()
        lengths = np.array([row[name].shape[-1] for row in rows])[owners]
        own[name] = lists(np.append(0, lengths.cumsum()), pa.array(values))
    shared = {
        name: pa.array([row[name] for row in rows], arrow_type(MODEL_COLUMNS[name]))
        for name in MODEL_COLUMNS.keys() - own.keys()
    }
    if order is not None and (np.diff(order) < 0).any():
        owners, own = owners[order], {name: column.take(order) for name, column in own.items()}
    return own | {name: column if len(owners) == 1 else column.take(owners) for name, column in shared.items()}


def _word_rules(preprocess: dict[str, Any]) -> str:
    return TextOptions.from_values(preprocess).word_rules if "text" in preprocess else ""
