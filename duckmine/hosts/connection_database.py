"""The database behind Python connections. A UDF is told nothing of its caller, so it asks on a cursor of its own."""

from __future__ import annotations

import json
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from duckmine.plan.sql import literal
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError


class ConnectionDatabase(Database):
    """It only binds its queries. After `SET threads`, one that ran on DuckDB's thread could wait for itself."""

    def __init__(self) -> None:
        # A connection that was held here would keep the database's file open and locked.
        self.connections = weakref.WeakSet[Any]()

    def _cursor(self) -> Any:
        import duckdb

        for reference in list(self.connections.data):  # type: ignore[attr-defined]
            if (connection := reference()) is not None:
                with suppress(duckdb.ConnectionException):  # it is closed
                    return connection.cursor()
        raise UserError("every connection that it was registered on is closed; call duckmine.register on this one")

    def settings(self, *names: str) -> list[str]:
        """They come back as the name of a column."""
        values = ", ".join(f"system.main.current_setting({literal(name)})::VARCHAR" for name in names)
        query = (
            f"""FROM system.main.query('SELECT 0 AS "' || system.main.hex(system.main.to_json([{values}])) || '"')"""
        )
        with self._cursor() as cursor:
            return json.loads(bytes.fromhex(cursor.sql(query).columns[0]))

    def may_read(self, paths: Sequence[str]) -> bool:
        import duckdb

        with self._cursor() as cursor:
            try:
                cursor.sql(f"FROM system.main.read_blob({literal(list(paths))})")
            except duckdb.Error:
                return False
        return True
