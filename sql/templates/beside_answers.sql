-- The workers' answers come in the source's order. The proof of each is a hash of its row's place and values, and of
-- whether it is the last. After a LIMIT, DuckDB sends the answers that are left with no row beside them.
SELECT source.* EXCLUDE (__duckmine_proof), $added
FROM (SELECT *, $proof AS __duckmine_proof FROM $relation) source POSITIONAL JOIN ($answers) answers
WHERE CASE WHEN __duckmine_proof = answers.__duckmine_row THEN true
           WHEN __duckmine_proof IS NULL THEN false
           ELSE $changed END
