"""duckmine beside its fastest peers, from a DuckDB table to a DuckDB table. Run with `make bench`."""
