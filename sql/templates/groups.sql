SELECT *, (row_number() OVER (ORDER BY $keys) - 1)::INTEGER AS __duckmine_group
FROM (SELECT DISTINCT $keys FROM $relation)
