"""Between Arrow arrays and the arrays that kernels take and give."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, TypeAlias

from duckmine.core.udf import one_array
from duckmine.runtime.lazy import np, pa

Columns: TypeAlias = Mapping[str, Any]
"""Results by name: Arrow arrays, lists, or numpy arrays, where NaN and masked values become NULL.

A two-dimensional numpy array becomes a column of lists.
"""


@cache
def arrow_type(sql_type: str) -> pa.DataType:
    """The Arrow type of a result: BOOLEAN, INTEGER, BIGINT, DOUBLE, VARCHAR, BLOB, or lists of them."""
    if sql_type.endswith("[]"):
        return pa.large_list(arrow_type(sql_type[:-2]))
    return {
        "BOOLEAN": pa.bool_(),
        "INTEGER": pa.int32(),
        "BIGINT": pa.int64(),
        "DOUBLE": pa.float64(),
        "VARCHAR": pa.large_string(),
        "BLOB": pa.large_binary(),
    }[sql_type]


def _is_coded_text(given: pa.DataType) -> bool:
    """DuckDB takes lists of dictionary codes for VARCHAR[], and checks each distinct text only once."""
    return pa.types.is_large_list(given) and pa.types.is_dictionary(given.value_type)


def to_arrow(values: Any, target: pa.DataType) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = one_array(values)
        if isinstance(values, pa.NullArray):
            return pa.nulls(len(values), target)  # several times quicker than a cast
        return values if values.type == target or _is_coded_text(values.type) else values.cast(target)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        offsets = np.arange(len(values) + 1) * values.shape[1]
        missing = np.ma.getmaskarray(values)[:, 0] if np.ma.is_masked(values) else None
        return lists(offsets, to_arrow(values.ravel(), target.value_type), missing)
    if type(values) is np.ndarray and values.dtype.kind == "f":
        missing = np.isnan(values)
        return pa.array(values, target, mask=missing if missing.any() else None)
    return pa.array(values, target, from_pandas=True)


def to_batch(columns: Columns, types: Mapping[str, str]) -> pa.RecordBatch:
    return pa.record_batch({name: to_arrow(columns[name], arrow_type(types[name])) for name in types})


def to_struct(columns: Columns, types: Mapping[str, str], rows: int) -> pa.StructArray:
    """A column that is left out is NULL."""
    members = [to_arrow(columns[n], arrow_type(t)) if n in columns else _nulls(t, rows) for n, t in types.items()]
    return pa.StructArray.from_arrays(members, list(types))


@lru_cache(maxsize=32)
def _nulls(sql_type: str, rows: int) -> pa.Array:
    return pa.nulls(rows, arrow_type(sql_type))


def lists(offsets: np.ndarray, values: Any, missing: np.ndarray | None = None) -> pa.Array:
    """A column whose i-th list is `values[offsets[i] : offsets[i + 1]]`."""
    mask = None if missing is None else pa.array(missing)
    return pa.LargeListArray.from_arrays(pa.array(offsets, pa.int64()), values, mask=mask)


def doubles(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A DOUBLE column with NaN for NULL. It may share Arrow's memory, and is then read-only."""
    return column.to_numpy(zero_copy_only=False)


@lru_cache(maxsize=256)
def _plain_type(given: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(given):
        return pa.struct([(member.name, _plain_type(member.type)) for member in given])
    if pa.types.is_list_view(given) or pa.types.is_large_list_view(given):
        return pa.large_list(_plain_type(given.value_type))
    if pa.types.is_list(given) or pa.types.is_large_list(given):
        member = _plain_type(given.value_type)
        return given if member == given.value_type else pa.large_list(member)
    if isinstance(given, pa.Bool8Type):
        return pa.bool_()
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(given, given)


def is_plain(given: pa.DataType) -> bool:
    return _plain_type(given) == given


def plain(array: pa.Array) -> pa.Array:
    """Undo the connection's Arrow settings, which can send views for text and lists, and bytes for booleans."""
    target = _plain_type(array.type)
    if target == array.type:
        return array
    missing = array.is_null() if array.null_count else None
    if pa.types.is_struct(target):
        return pa.StructArray.from_arrays(list(map(plain, array.flatten())), fields=list(target), mask=missing)
    if pa.types.is_large_list(target):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int64())
        return pa.LargeListArray.from_arrays(offsets, plain(array.flatten()), mask=missing)
    return array.storage.cast(target) if pa.types.is_boolean(target) else array.cast(target)
