-- Only a stored table has a rowid of its own to hide the alias, and only a Parquet file a file_row_number.
-- DuckDB folds `typeof` while it plans, and so drops one of the two branches.
__duckmine_kept AS MATERIALIZED (
    SELECT *, '' AS rowid, '' AS file_row_number FROM $table
    WHERE typeof(rowid) <> 'BIGINT' AND typeof(file_row_number) <> 'BIGINT'
),
__duckmine_again AS NOT MATERIALIZED (
    SELECT *, '' AS rowid, '' AS file_row_number FROM $table
    WHERE typeof(rowid) = 'BIGINT' OR typeof(file_row_number) = 'BIGINT'
    UNION ALL
    FROM __duckmine_kept
)
