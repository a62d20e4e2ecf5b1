SELECT $columns
FROM read_parquet($path, hive_types_autocast := false)
WHERE file_row_number >= $start AND file_row_number < $stop
