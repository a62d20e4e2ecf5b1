"""Data mining inside DuckDB."""

from duckmine.hosts.connection import connect, register
from duckmine.hosts.notebook import plot

__all__ = ["connect", "plot", "register"]
