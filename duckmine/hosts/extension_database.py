"""The database behind a client that has loaded the extension. The C API lets a UDF ask its own connection."""

from collections.abc import Sequence
from ctypes import byref, c_void_p, string_at

from duckmine.hosts.c_api import ERROR_PERMISSION, FILE_FLAG_READ, Api
from duckmine.runtime.database import Database


class ExtensionDatabase(Database):
    """Each connection has its own, so none can reach what another keeps. It holds no connection open."""

    def __init__(self, api: Api, context: c_void_p) -> None:
        self._api = api
        self.context = context

    def settings(self, *names: str) -> list[str]:
        return list(map(self._setting, names))

    def _setting(self, name: str) -> str:
        api = self._api
        value = c_void_p(api.client_context_get_config_option(self.context, name.encode(), None))
        text = api.get_varchar(value)
        setting = string_at(text).decode()
        api.free(text)
        api.destroy_value(byref(value))
        return setting

    def may_read(self, paths: Sequence[str]) -> bool:
        api = self._api
        files = c_void_p(api.client_context_get_file_system(self.context))
        options = c_void_p(api.create_file_open_options())
        api.file_open_options_set_flag(options, FILE_FLAG_READ, True)
        try:
            return all(self._may_open(files, options, path) for path in paths)
        finally:
            api.destroy_file_open_options(byref(options))
            api.destroy_file_system(byref(files))

    def _may_open(self, files: c_void_p, options: c_void_p, path: str) -> bool:
        api = self._api
        handle = c_void_p()
        if not api.file_system_open(files, path.encode(), options, byref(handle)):
            api.destroy_file_handle(byref(handle))
            return True
        error = c_void_p(api.file_system_error_data(files))
        is_forbidden = api.error_data_error_type(error) == ERROR_PERMISSION
        api.destroy_error_data(byref(error))
        return not is_forbidden and "://" not in path
