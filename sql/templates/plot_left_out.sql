-- The counts of rows that a plot leaves out, for its notes.
WITH counts AS (
    SELECT count(*) FILTER (NOT ($complete)) AS missing,
           count(*) FILTER ($complete AND NOT ($placed)) AS not_positive,
           count(*) - missing - not_positive AS drawn
    FROM __duckmine_rows
)
SELECT missing, CASE WHEN drawn = 0 AND not_positive > 0 THEN $unplaced ELSE not_positive END AS not_positive
FROM counts
