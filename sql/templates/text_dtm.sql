-- Unnesting pads the shorter list with NULL, so [NULL] gives a row to a document that has no term.
WITH $ctes
SELECT * EXCLUDE (__duckmine_pad)
FROM (
    SELECT $keys $id AS id, unnest(__duckmine_result.terms) AS term, unnest(__duckmine_result.weights) AS value,
           unnest([NULL]) AS __duckmine_pad
    FROM ($weighted)
)
WHERE (
    SELECT CASE WHEN count(*) = 0 THEN true ELSE $repeated END
    FROM (SELECT 1 FROM __duckmine_source GROUP BY $keys $id HAVING count(*) > 1 OR $id IS NULL)
)
