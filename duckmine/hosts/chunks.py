"""Calls a UDF on one of DuckDB's data chunks, and writes its answer to a vector."""

from __future__ import annotations

import threading
from collections.abc import Callable
from ctypes import addressof, byref, c_char_p, c_uint32, c_uint64, c_void_p, string_at
from typing import Any

from duckmine.encode.arrow import one_array
from duckmine.engine.udf import Udf
from duckmine.hosts.c_api import Api, DuckDBError
from duckmine.runtime.database import Database
from duckmine.runtime.lazy import pa

_STRING_BYTES = 16  # a duckdb_string_t, which starts with its length
_ArrowStruct = c_uint64 * 10  # room for an ArrowSchema or an ArrowArray


def call_on_text(api: Api, function: Callable[..., str], chunk: int, output: int) -> None:
    """A row at a time, with no Arrow, so that planning imports no array library. NULL gives NULL."""
    vectors = _vectors(api, chunk)
    for row in range(api.data_chunk_get_size(chunk)):
        arguments = [_text(api, vector, row) for vector in vectors]
        if None in arguments:
            api.vector_ensure_validity_writable(output)
            api.validity_set_row_invalid(api.vector_get_validity(output), row)
        else:
            answer = function(*arguments).encode()
            api.vector_assign_string_element_len(output, row, answer, len(answer))


def _vectors(api: Api, chunk: int) -> list[int]:
    return [api.data_chunk_get_vector(chunk, column) for column in range(api.data_chunk_get_column_count(chunk))]


def _text(api: Api, vector: int, row: int) -> str | None:
    if not api.validity_row_is_valid(api.vector_get_validity(vector), row):
        return None
    string = api.vector_get_data(vector) + row * _STRING_BYTES
    return string_at(api.string_t_data(string), c_uint32.from_address(string).value).decode()


class ArrowBridge:
    """Converts on a private, empty database: a connection to the user's would stop its checkpoint at exit."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._connection, self._input_options, self._result_options = c_void_p(), c_void_p(), c_void_p()
        self._result_types: dict[str, tuple[pa.Schema, c_void_p]] = {}
        self._lock = threading.Lock()

    def call(self, udf: Udf, database: Database, chunk: int, output: int) -> None:
        schema, converted_schema = self._result_types.get(udf.returns) or self._learn_result_type(udf.returns)
        batch = self._read(chunk)
        answer = one_array(udf.function(database, *batch.columns))
        # DuckDB trusts the type and length of what it is given.
        if len(answer) != len(batch):
            raise ValueError(f"{udf.name} gave {len(answer)} values for {len(batch)} rows")
        if answer.type != schema[0].type:
            answer = answer.cast(schema[0].type)
        self._write(pa.RecordBatch.from_arrays([answer], schema=schema), converted_schema, output)

    def _open(self) -> None:
        api, config, database = self._api, c_void_p(), c_void_p()
        api.create_config(byref(config))
        api.set_config(config, b"threads", b"1")
        failed = api.open_ext(None, byref(database), config, None) or api.connect(database, byref(self._connection))
        api.destroy_config(byref(config))
        if failed:
            raise DuckDBError("could not open an in-memory database")
        # Inputs arrive as they do in Python; results may hold more than 2 GB of text.
        api.connection_get_arrow_options(self._connection, byref(self._input_options))
        api.execute(self._connection, "SET arrow_large_buffer_size = true")
        api.connection_get_arrow_options(self._connection, byref(self._result_options))

    def _learn_result_type(self, sql_type: str) -> tuple[pa.Schema, c_void_p]:
        """The type as Arrow has it, and as DuckDB reads it back."""
        api, converted_schema = self._api, c_void_p()
        with self._lock:
            if not self._connection:
                self._open()
            with api.result(self._connection, f"SELECT NULL::{sql_type}") as result:
                described = self._describe(self._result_options, [api.column_logical_type(result, 0)])
            error = api.schema_from_arrow(self._connection, described, byref(converted_schema))
        schema = pa.Schema._import_from_c(addressof(described))
        api.check(error)
        return self._result_types.setdefault(sql_type, (schema, converted_schema))

    def _describe(self, options: c_void_p, logical_types: list[int]) -> Any:
        """An ArrowSchema for the types, which are used up."""
        count, described = len(logical_types), _ArrowStruct()
        types, names = (c_void_p * count)(*logical_types), (c_char_p * count)(*[b"column"] * count)
        error = self._api.to_arrow_schema(options, types, names, count, described)
        self._api.destroy_types(*logical_types)
        self._api.check(error)
        return described

    def _read(self, chunk: int) -> pa.RecordBatch:
        api, array = self._api, _ArrowStruct()
        described = self._describe(self._input_options, list(map(api.vector_get_column_type, _vectors(api, chunk))))
        api.check(api.data_chunk_to_arrow(self._input_options, chunk, array))
        return pa.RecordBatch._import_from_c(addressof(array), addressof(described))

    def _write(self, batch: pa.RecordBatch, converted_schema: c_void_p, output: int) -> None:
        api, array, chunk = self._api, _ArrowStruct(), c_void_p()
        batch._export_to_c(addressof(array))
        api.check(api.data_chunk_from_arrow(self._connection, array, converted_schema, byref(chunk)))
        api.vector_reference_vector(output, api.data_chunk_get_vector(chunk, 0))
        api.destroy_data_chunk(byref(chunk))
