"""The part of DuckDB's stable C API that the extension uses, through ctypes."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, PYFUNCTYPE, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from typing import Any

API_VERSION = "v1.5.6"

_POINTER, _INDEX, _TEXT = c_void_p, c_uint64, c_char_p

# Each function's slot in duckdb_extension.h, its result, and its parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "open_ext": (1, c_int, _TEXT, _POINTER, _POINTER, _POINTER),
    "connect": (3, c_int, _POINTER, _POINTER),
    "disconnect": (6, None, _POINTER),
    "create_config": (8, c_int, _POINTER),
    "set_config": (11, c_int, _POINTER, _TEXT, _TEXT),
    "destroy_config": (12, None, _POINTER),
    "query": (13, c_int, _POINTER, _TEXT, _POINTER),
    "destroy_result": (14, None, _POINTER),
    "column_logical_type": (18, _POINTER, _POINTER, _INDEX),
    "result_error": (21, _TEXT, _POINTER),
    "free": (25, None, _POINTER),
    "string_t_data": (29, _POINTER, _POINTER),
    "destroy_value": (92, None, _POINTER),
    "get_varchar": (142, _POINTER, _POINTER),
    "create_logical_type": (156, _POINTER, c_int),
    "destroy_logical_type": (184, None, _POINTER),
    "destroy_data_chunk": (187, None, _POINTER),
    "data_chunk_get_column_count": (189, _INDEX, _POINTER),
    "data_chunk_get_vector": (190, _POINTER, _POINTER, _INDEX),
    "data_chunk_get_size": (191, _INDEX, _POINTER),
    "vector_get_column_type": (193, _POINTER, _POINTER),
    "vector_get_data": (194, _POINTER, _POINTER),
    "vector_get_validity": (195, _POINTER, _POINTER),
    "vector_ensure_validity_writable": (196, None, _POINTER),
    "vector_assign_string_element_len": (198, None, _POINTER, _INDEX, _TEXT, _INDEX),
    "validity_row_is_valid": (205, c_bool, _POINTER, _INDEX),
    "validity_set_row_invalid": (207, None, _POINTER, _INDEX),
    "create_scalar_function": (209, _POINTER),
    "destroy_scalar_function": (210, None, _POINTER),
    "scalar_function_set_name": (211, None, _POINTER, _TEXT),
    "scalar_function_set_varargs": (212, None, _POINTER, _POINTER),
    "scalar_function_set_special_handling": (213, None, _POINTER),
    "scalar_function_set_volatile": (214, None, _POINTER),
    "scalar_function_add_parameter": (215, None, _POINTER, _POINTER),
    "scalar_function_set_return_type": (216, None, _POINTER, _POINTER),
    "scalar_function_set_extra_info": (217, None, _POINTER, _POINTER, _POINTER),
    "scalar_function_set_function": (218, None, _POINTER, _POINTER),
    "register_scalar_function": (219, c_int, _POINTER, _POINTER),
    "scalar_function_set_error": (221, None, _POINTER, _TEXT),
    "to_arrow_schema": (411, _POINTER, _POINTER, _POINTER, _POINTER, _INDEX, _POINTER),
    "data_chunk_to_arrow": (412, _POINTER, _POINTER, _POINTER, _POINTER),
    "schema_from_arrow": (413, _POINTER, _POINTER, _POINTER, _POINTER),
    "data_chunk_from_arrow": (414, _POINTER, _POINTER, _POINTER, _POINTER, _POINTER),
    "client_context_get_config_option": (431, _POINTER, _POINTER, _TEXT, _POINTER),
    "destroy_error_data": (469, None, _POINTER),
    "error_data_error_type": (470, c_int, _POINTER),
    "error_data_message": (471, _TEXT, _POINTER),
    "client_context_get_file_system": (477, _POINTER, _POINTER),
    "destroy_file_system": (478, None, _POINTER),
    "file_system_open": (479, c_int, _POINTER, _TEXT, _POINTER, _POINTER),
    "file_system_error_data": (480, _POINTER, _POINTER),
    "create_file_open_options": (481, _POINTER),
    "file_open_options_set_flag": (482, c_int, _POINTER, c_int, c_bool),
    "destroy_file_open_options": (483, None, _POINTER),
    "destroy_file_handle": (484, None, _POINTER),
    "client_context_get_connection_id": (500, _INDEX, _POINTER),
    "destroy_client_context": (501, None, _POINTER),
    "connection_get_arrow_options": (504, None, _POINTER, _POINTER),
    "scalar_function_get_state": (520, _POINTER, _POINTER),
    "scalar_function_set_init": (521, None, _POINTER, _POINTER),
    "scalar_function_init_set_state": (523, None, _POINTER, _POINTER, _POINTER),
    "scalar_function_init_get_client_context": (524, None, _POINTER, _POINTER),
    "scalar_function_init_get_extra_info": (526, _POINTER, _POINTER),
    "vector_reference_vector": (540, None, _POINTER, _POINTER),
}

# These may take long or wait for a lock. The rest keep the GIL, since handing it over costs more than they do.
_RELEASE_THE_GIL = {
    "open_ext",
    "connect",
    "disconnect",
    "query",
    "register_scalar_function",
    "data_chunk_to_arrow",
    "schema_from_arrow",
    "data_chunk_from_arrow",
    "file_system_open",
}

TYPE_VARCHAR, TYPE_ANY = 17, 34
ERROR_PERMISSION = 34
FILE_FLAG_READ = 1


class DuckDBError(Exception):
    """A call of the C API failed."""


class Api:
    """One client's DuckDB. Each function above is an attribute, without its `duckdb_`."""

    def __init__(self, table: int) -> None:
        """`table` is the address of DuckDB's function pointers, and is valid only during LOAD."""
        slots = (c_void_p * (max(slot for slot, *_ in _FUNCTIONS.values()) + 1)).from_address(table)
        for name, (slot, *signature) in _FUNCTIONS.items():
            prototype = CFUNCTYPE if name in _RELEASE_THE_GIL else PYFUNCTYPE
            setattr(self, name, prototype(*signature)(slots[slot]))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"duckdb_{name} is not in the table of functions")

    @contextmanager
    def result(self, connection: c_void_p, sql: str) -> Iterator[Any]:
        result = (c_uint64 * 6)()  # a duckdb_result
        try:
            if self.query(connection, sql.encode(), result):
                raise DuckDBError(self.result_error(result).decode(errors="replace"))
            yield result
        finally:
            self.destroy_result(result)

    def execute(self, connection: c_void_p, sql: str) -> None:
        with self.result(connection, sql):
            pass

    def check(self, error: int | None) -> None:
        """Raise a duckdb_error_data, if there is one."""
        if error:
            message = self.error_data_message(error).decode(errors="replace")
            self.destroy_error_data(byref(c_void_p(error)))
            raise DuckDBError(message)

    def destroy_types(self, *logical_types: int) -> None:
        for logical_type in logical_types:
            self.destroy_logical_type(byref(c_void_p(logical_type)))
