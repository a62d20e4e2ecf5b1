-- Everything in a database's catalog but the queries of its views, by what a message would call it.
SELECT 'the ' || kind || ' ' || if(schema_name = 'main', '', schema_name || '.') || name,
       string_agg(definition, ';' ORDER BY definition)
FROM (
    SELECT 'columns of' AS kind, database_name, schema_name, table_name AS name,
           concat_ws(',', column_index, column_name, data_type, is_nullable, column_default, comment) AS definition
    FROM duckdb_columns() WHERE table_oid IN (SELECT table_oid FROM duckdb_tables())
    UNION ALL SELECT 'table', database_name, schema_name, table_name, concat(comment) FROM duckdb_tables()
    UNION ALL SELECT 'comment on the view', database_name, schema_name, view_name, comment FROM duckdb_views()
              WHERE comment IS NOT NULL
    UNION ALL SELECT 'macro', database_name, schema_name, function_name, '' FROM duckdb_functions()
    UNION ALL SELECT 'index', database_name, schema_name, index_name, '' FROM duckdb_indexes()
    UNION ALL SELECT 'sequence', database_name, schema_name, sequence_name, '' FROM duckdb_sequences()
    UNION ALL SELECT 'type', database_name, schema_name, type_name, '' FROM duckdb_types() WHERE NOT internal
    UNION ALL SELECT 'constraints of', database_name, schema_name, table_name, constraint_text FROM duckdb_constraints()
    UNION ALL SELECT 'schema', database_name, 'main', schema_name, '' FROM duckdb_schemas()
)
WHERE database_name = $database AND name NOT IN $marks
GROUP BY ALL
