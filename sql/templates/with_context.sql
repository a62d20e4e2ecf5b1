-- DuckDB stores whichever side of a cross product it takes to be smaller, and a stored source loses its order. It
-- counts a CTE under a positional join as empty, so the context is the stored side even if the source's size is unknown.
FROM $relation, (
    WITH __duckmine_context AS MATERIALIZED ($context), __duckmine_one AS MATERIALIZED (SELECT 1)
    SELECT __duckmine_context.* FROM __duckmine_one POSITIONAL JOIN __duckmine_context
)
