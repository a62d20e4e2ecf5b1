SELECT $columns
FROM read_parquet($path, hive_partitioning := false)
WHERE file_row_number >= $start AND file_row_number < $stop
