"""Algorithms on plain arrays. They know nothing of DuckDB or Arrow."""
