-- The counts of rows that a plot leaves out, for its notes.
WITH counts AS (
    SELECT count(*) FILTER (NOT ($complete)) AS missing,
           count(*) FILTER ($complete AND NOT ($placed)) AS not_positive,
           count(*) - missing - not_positive AS drawn
    FROM __duckmine_rows
)
SELECT CASE WHEN drawn = 0 AND not_positive > 0 THEN $unplaced ELSE {missing: missing, not_positive: not_positive} END
FROM counts
