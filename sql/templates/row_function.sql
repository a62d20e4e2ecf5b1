-- The source is read once and numbered. Answers come back in that order, which is cheaper than a join and a
-- sort, and each carries its number as proof.
WITH __duckmine_source AS MATERIALIZED ($source) $ctes
SELECT $result
FROM (FROM __duckmine_source $order) source POSITIONAL JOIN ($answers) answers
-- Once a LIMIT has stopped the source, the join pairs the remaining answers with NULL.
WHERE CASE WHEN source.__duckmine_row = answers.__duckmine_row THEN true
           WHEN source.__duckmine_row IS NULL THEN false
           ELSE error($misaligned) END
