-- The workers' answers come in the source's order, each with its number as proof. After a LIMIT, DuckDB sends the
-- answers that are left with no row beside them.
SELECT source.* EXCLUDE (__duckmine_place), $added
FROM (SELECT row_number() OVER () AS __duckmine_place, * FROM $relation) source POSITIONAL JOIN ($answers) answers
WHERE CASE WHEN __duckmine_place = answers.__duckmine_row THEN true
           WHEN __duckmine_place IS NULL THEN false
           ELSE error($changed) END
