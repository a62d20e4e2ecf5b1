-- Each file's number of rows and rough size in memory, and a digest that takes reading its footer to know.
SELECT file_name AS path,
       (sum(row_group_num_rows) FILTER (column_id = 0))::BIGINT AS row_count,
       sum(greatest(total_uncompressed_size, 8 * num_values))::BIGINT AS size,
       md5(string_agg(
           concat_ws(',', row_group_num_rows, path_in_schema, total_compressed_size, stats_min_value, stats_max_value),
           ';' ORDER BY row_group_id ASC, column_id ASC
       )) AS digest
FROM parquet_metadata($files)
GROUP BY file_name
