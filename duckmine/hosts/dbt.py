"""A dbt-duckdb plugin. In profiles.yml: `plugins: [{module: duckmine.hosts.dbt}]`."""

from dbt.adapters.duckdb.plugins import BasePlugin
from duckdb import DuckDBPyConnection

from duckmine.hosts.connection import register


class Plugin(BasePlugin):
    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        register(conn)

    def configure_cursor(self, cursor: DuckDBPyConnection) -> None:
        """dbt builds each model on a cursor, which has temporary macros of its own."""
        register(cursor)
