"""Results for people and tools outside DuckDB: reports and exports."""
