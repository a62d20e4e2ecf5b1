"""One connection for many tests, since making a new one takes longer than most tests do."""

import duckdb

import duckmine
from duckmine.plan.sql import quote

_SETTINGS = "SELECT name, value FROM duckdb_settings()"
_TEMPORARY = """
SELECT 'TABLE', table_name FROM duckdb_tables() WHERE temporary
UNION ALL SELECT 'VIEW', view_name FROM duckdb_views() WHERE temporary AND NOT internal"""
_LEFT_OVER = """
SELECT (SELECT count(*) FROM duckdb_databases()), (SELECT count(*) FROM duckdb_variables()),
       (SELECT count(*) FROM duckdb_prepared_statements())"""
_NEW_DATABASE = (
    "ATTACH ':memory:' AS spare; USE spare; DETACH memory; ATTACH ':memory:' AS memory; USE memory; DETACH spare"
)


class SharedConnection:
    """After each test it is put back as it was. If that fails, the next test gets a new one."""

    def __init__(self):
        self._con = None

    def lend(self):
        if self._con is None:
            self._con = duckmine.connect()
            self._con.execute(_NEW_DATABASE)
            self._settings = dict(self._con.execute(_SETTINGS).fetchall())
            self._left_over = self._con.execute(_LEFT_OVER).fetchall()
        return self._con

    def take_back(self):
        try:
            self._con.abort()
            self._con.execute("BEGIN; ROLLBACK")  # fails if the test has left a transaction open
            is_reset = self._reset_settings()
            self._tidy()
            is_as_new = is_reset and self._con.execute(_LEFT_OVER).fetchall() == self._left_over
        except duckdb.Error:
            is_as_new = False
        if not is_as_new:
            self._con.close()
            self._con = None

    def _changed_settings(self):
        return [name for name, value in self._con.execute(_SETTINGS).fetchall() if value != self._settings.get(name)]

    def _reset_settings(self):
        """Gives whether all are as they were."""
        changed = self._changed_settings()
        for name in changed:
            self._con.execute(f"RESET {name}")
        return not (changed and self._changed_settings())

    def _tidy(self):
        for kind, name in self._con.execute(_TEMPORARY).fetchall():
            self._con.unregister(name)
            self._con.execute(f"DROP {kind} IF EXISTS temp.{quote(name)}")
        self._con.execute(_NEW_DATABASE)
