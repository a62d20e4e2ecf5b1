-- The rows of a query, unless one of its group columns has a value in two spellings.
WITH __duckmine_spelled AS MATERIALIZED ($query)
FROM __duckmine_spelled WHERE $checks
