"""The Python half of the loadable extension. loader.c calls `load` for each database that LOADs it."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_void_p
from functools import partial
from typing import Any

import duckmine.functions  # noqa: F401
from duckmine.declare.catalog import macros
from duckmine.engine.udf import UDFS, Udf, new_token
from duckmine.hosts.c_api import API_VERSION, TYPE_ANY, TYPE_VARCHAR, Api, DuckDBError
from duckmine.hosts.chunks import ArrowBridge, call_on_text
from duckmine.hosts.extension_database import ExtensionDatabase
from duckmine.hosts.signals import chain_interrupt_handler
from duckmine.runtime.errors import Cancelled, sentence
from duckmine.runtime.job import share_interrupt_count
from duckmine.runtime.thread_state import keep_thread_state

# The second is for a client whose own database is called duckmine.
_CATALOGS = ("duckmine", "duckmine_extension")

_ScalarCallback = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
_InitCallback = CFUNCTYPE(None, c_void_p)


class _Access(ctypes.Structure):
    _fields_ = (
        ("set_error", CFUNCTYPE(None, c_void_p, c_char_p)),
        ("get_database", CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)),
        ("get_api", CFUNCTYPE(c_void_p, c_void_p, c_char_p)),
    )


class _Server:
    """The callbacks for one DuckDB library. They run on its threads, and last as long as the process."""

    def __init__(self, api: Api) -> None:
        self.api, self._bridge = api, ArrowBridge(api)
        self._callbacks: dict[str, Any] = {}
        self._by_connection: dict[tuple[int, int], ExtensionDatabase] = {}
        self._by_context: dict[int | None, ExtensionDatabase] = {}
        self.init_callback = _InitCallback(self._note_connection)

    def _note_connection(self, info: int) -> None:
        """Before a UDF's first call in a query, make the connection's context its state."""
        api, context = self.api, c_void_p()
        api.scalar_function_init_get_client_context(info, byref(context))
        connection = api.scalar_function_init_get_extra_info(info), api.client_context_get_connection_id(context)
        database = self._by_connection.setdefault(connection, ExtensionDatabase(api, context))
        if database.context is not context:
            api.destroy_client_context(byref(context))
        self._by_context[database.context.value] = database
        api.scalar_function_init_set_state(info, database.context, None)

    def callback(self, udf: Udf) -> Any:
        return self._callbacks.setdefault(udf.name, _ScalarCallback(lambda *pointers: self._serve(udf, *pointers)))

    def _serve(self, udf: Udf, info: int, chunk: int, output: int) -> None:
        try:
            database = self._by_context[self.api.scalar_function_get_state(info)]
            if udf.text_arguments is None:
                self._bridge.call(udf, database, chunk, output)
            else:
                keep_thread_state(needed=True)  # planning leaves its notes there
                chain_interrupt_handler()
                call_on_text(self.api, partial(udf.function, database), chunk, output)
        except BaseException as error:  # ctypes would print it, and leave DuckDB to read an unwritten vector
            message = sentence("duckmine", error if isinstance(error, Exception) else Cancelled())
            self.api.scalar_function_set_error(info, message.encode(errors="replace"))


_servers: dict[int | None, _Server] = {}


def load(info: int, access_address: int, interrupt_count: int) -> None:
    access = _Access.from_address(access_address)
    table = access.get_api(info, API_VERSION.encode())
    if not table:
        return  # DuckDB has recorded why
    # A process may hold several copies of DuckDB. The address of a function tells them apart.
    server = _servers.setdefault(c_void_p.from_address(table).value, _Server(Api(table)))
    share_interrupt_count(c_int.from_address(interrupt_count))
    connection = c_void_p()
    try:
        if server.api.connect(access.get_database(info)[0], byref(connection)):
            raise DuckDBError("could not connect to the database")
        _create_udfs(server, connection)
        _create_macros(server.api, connection)
    except Exception as error:
        access.set_error(info, f"duckmine: {error}".encode(errors="replace"))
    finally:
        server.api.disconnect(byref(connection))


def _create_udfs(server: _Server, connection: c_void_p) -> None:
    api = server.api
    number_of_database = new_token()  # connection ids repeat from one database to the next
    text, anything = api.create_logical_type(TYPE_VARCHAR), api.create_logical_type(TYPE_ANY)
    with api.result(connection, "SELECT " + ", ".join(f"NULL::{udf.returns}" for udf in UDFS.values())) as types:
        for position, udf in enumerate(UDFS.values()):
            function, returns = c_void_p(api.create_scalar_function()), api.column_logical_type(types, position)
            api.scalar_function_set_name(function, udf.name.encode())
            api.scalar_function_set_return_type(function, returns)
            api.scalar_function_set_function(function, server.callback(udf))
            api.scalar_function_set_init(function, server.init_callback)
            api.scalar_function_set_extra_info(function, number_of_database, None)
            # The same signatures as `register` makes, so that these replace its UDFs instead of overloading them.
            for parameter in [text] * udf.text_arguments if udf.text_arguments else [anything]:
                api.scalar_function_add_parameter(function, parameter)
            if udf.text_arguments is None:
                api.scalar_function_set_varargs(function, anything)
                api.scalar_function_set_special_handling(function)
                api.scalar_function_set_volatile(function)
            failed = api.register_scalar_function(connection, function)
            api.destroy_scalar_function(byref(function))
            api.destroy_types(returns)
            if failed:
                raise DuckDBError(f"could not register {udf.name}")
    api.destroy_types(text, anything)


def _create_macros(api: Api, connection: c_void_p) -> None:
    """In a catalog in memory, which every connection sees and which leaves the user's file alone."""
    catalog = _attach_catalog(api, connection)
    api.execute(connection, ";".join(f"CREATE MACRO {catalog}.main.{name}{m}" for name, m in macros().items()))


def _attach_catalog(api: Api, connection: c_void_p) -> str:
    preferred, spare = _CATALOGS
    attach = "ATTACH ':memory:' AS {} (READ_WRITE, HIDDEN true)"
    try:
        api.execute(connection, attach.format(preferred))
        return preferred
    except DuckDBError:
        api.execute(connection, attach.format(spare))
        return spare
