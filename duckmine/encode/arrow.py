"""Between Arrow arrays and the arrays that kernels take and give."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, TypeAlias

from duckmine.plan.schema import struct_fields
from duckmine.runtime.lazy import np, pa

Columns: TypeAlias = Mapping[str, Any]
"""Results by name: Arrow arrays, lists, or numpy arrays, where NaN and masked values become NULL.

A two-dimensional numpy array becomes a column of lists, and a dict of columns one of structs.
"""


# For each SQL type that a result may have, the function of pyarrow that makes its Arrow type, and its arguments.
_RESULT_TYPES = {
    "BOOLEAN": ("bool_",),
    "INTEGER": ("int32",),
    "BIGINT": ("int64",),
    "FLOAT": ("float32",),
    "DOUBLE": ("float64",),
    "VARCHAR": ("large_string",),
    "BLOB": ("large_binary",),
    "DATE": ("date32",),
    "TIME": ("time64", "us"),
    "TIMESTAMP": ("timestamp", "us"),
    "TIMESTAMPTZ": ("timestamp", "us", "UTC"),
}


def _members(sql_type: str) -> dict[str, str]:
    """The types inside a list or struct, by name."""
    if sql_type.endswith("[]"):
        return {"": sql_type[:-2]}
    return {each.name: each.type for each in struct_fields(sql_type)} if sql_type.startswith("STRUCT(") else {}


def require_result_types(name: str, types: Mapping[str, str]) -> None:
    """Needs no pyarrow, so that a declaration can fail at import."""
    for sql_type in types.values():
        require_result_types(name, members := _members(sql_type))
        if not members and sql_type not in _RESULT_TYPES:
            raise TypeError(f"{name} cannot give {sql_type}, only {', '.join(_RESULT_TYPES)}, lists and structs")


@cache
def arrow_type(sql_type: str) -> pa.DataType:
    if sql_type.endswith("[]"):
        return pa.large_list(arrow_type(sql_type[:-2]))
    if members := _members(sql_type):
        return pa.struct({name: arrow_type(member) for name, member in members.items()})
    function, *arguments = _RESULT_TYPES[sql_type]
    return getattr(pa, function)(*arguments)


def one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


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
    if isinstance(values, Mapping):
        return pa.StructArray.from_arrays([to_arrow(values[each.name], each.type) for each in target], fields=target)
    if type(values) is np.ndarray and values.dtype.kind == "f":
        missing = np.isnan(values)
        return to_arrow(pa.array(values, mask=missing if missing.any() else None), target)
    if isinstance(values, np.ndarray) and (values.dtype.kind == "M" or pa.types.is_large_string(target)):
        return to_arrow(pa.array(values, from_pandas=True), target)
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
