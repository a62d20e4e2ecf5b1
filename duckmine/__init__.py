"""Data mining inside DuckDB."""

from duckmine.hosts.connection import connect, register

__all__ = ["connect", "register"]
