SELECT *, (row_number() OVER (ORDER BY row($keys) ASC) - 1)::INTEGER AS __duckmine_group
FROM ($distinct)
