"""The column `reasons` of an outlier score: the features that count most, with a row's values and typical ones."""

from __future__ import annotations

from datetime import timedelta
from typing import Annotated

from duckmine.encode.arrow import lists, to_arrow
from duckmine.encode.feature_set import FeatureSet
from duckmine.plan.call import LAST, Call
from duckmine.plan.kinds import Number
from duckmine.plan.schema import Column
from duckmine.runtime.lazy import np, pa, pc

REASONS = "STRUCT(feature VARCHAR, value VARCHAR, typical VARCHAR, share DOUBLE)[]"


class _ReasonCount(Number):
    position = LAST


ReasonCount = Annotated[int, _ReasonCount("a whole number of 1 or more", lambda value: value >= 1, whole=True)]


def reasons_if_asked(call: Call, columns: dict[str, str]) -> dict[str, str]:
    return {name: sql for name, sql in columns.items() if name != "reasons" or call["reasons"]}


def as_reasons(call: Call, features: FeatureSet, typical: np.ndarray, weights: np.ndarray) -> pa.Array:
    """Lists each row's reasons, from (n, d) arrays beside the dense `features`. A row whose weights are NaN gets NULL.

    A value is no reason if it is missing or typical, or if its weight is not positive.
    """
    is_unscored = np.isnan(weights).any(axis=1)
    weights = np.fmax(weights, 0) * (~np.isnan(features.values) & (features.values != typical))
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    # Rounding must not decide between equal shares.
    largest = np.argsort(-shares.round(12), axis=1, kind="stable")[:, : call["reasons"]]
    is_reason = np.take_along_axis(shares, largest, axis=1) > 1e-12
    rows, columns = np.nonzero(is_reason)[0], largest[is_reason]
    reasons = {
        "feature": pa.array(features.names, pa.large_string()).take(columns),
        "value": _texts(call, features, columns, features.values[rows, columns]),
        "typical": _texts(call, features, columns, typical[rows, columns]),
        "share": pa.array(shares[rows, columns]),
    }
    offsets = np.append(0, is_reason.sum(axis=1).cumsum())
    return lists(offsets, pa.StructArray.from_arrays(reasons.values(), list(reasons)), is_unscored)


def _texts(call: Call, features: FeatureSet, columns: np.ndarray, values: np.ndarray) -> pa.Array:
    """Each of the `values`, as its column of the features would write it."""
    order = np.argsort(columns, kind="stable")
    used, starts = np.unique(columns[order], return_index=True)
    pieces = [pa.array([], pa.large_string())]
    for column, own in zip(used, np.split(values[order], starts[1:]), strict=False):
        numbers, levels = to_arrow(own, pa.float64()), features.levels[column]
        if levels is None:
            pieces.append(as_text(numbers, (call.teacher or call.table).find(features.names[column])))
        else:
            pieces.append(levels.take(numbers.cast(pa.int64())))
    return pa.concat_arrays(pieces).take(np.argsort(order))


def as_text(numbers: pa.Array, column: Column | None = None) -> pa.Array:
    """The reverse of `Column.as_double`, as text. Without a column they are plain numbers."""
    if column and column.is_boolean:
        numbers = numbers.cast(pa.bool_())
    elif column and column.type == "DATE":
        numbers = pc.floor(numbers).cast(pa.int32()).cast(pa.date32())
    elif column and column.is_moment:
        moments = pc.round(pc.multiply(numbers, 1e6)).cast(pa.int64()).cast(pa.timestamp("us"))
        zone = "+00" if "ZONE" in column.type else ""
        numbers = pc.replace_substring_regex(moments.cast(pa.string()), r"\.0+$|(\.\d*[1-9])0*$", r"\1" + zone)
    elif column and column.is_temporal:
        numbers = pa.array([each if each is None else str(timedelta(seconds=each)) for each in numbers.to_pylist()])
    elif column and column.type == "FLOAT":
        numbers = numbers.cast(pa.float32(), safe=False)
    elif column and column.is_integer and (pc.max(pc.abs(numbers)).as_py() or 0) < 2**63:
        numbers = numbers.cast(pa.int64()) if pc.all(pc.equal(pc.floor(numbers), numbers)).as_py() else numbers
    return numbers.cast(pa.large_string())
