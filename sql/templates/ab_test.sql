-- The sums of each variant, for each `candidate` for the unit. Candidate 0 takes each row by itself.
-- A quick pass takes the values as they are. The careful one runs only for units of several rows, or if the quick one
-- met a NaN or lost digits. It measures each value from an origin, the least of them.
WITH assigned AS NOT MATERIALIZED (FROM (SELECT $inputs FROM $source) WHERE variant IS NOT NULL),
quick AS MATERIALIZED (
    SELECT $grp AS grp, variant, count(*) AS units, $quick_sums AS sums, $is_sound AS is_sound
    FROM assigned input GROUP BY ALL
),
wanted AS MATERIALIZED (
    SELECT grp, candidate FROM ($candidates)
    UNION ALL
    SELECT DISTINCT grp, 0 FROM quick WHERE NOT is_sound AND $may_be_rows
),
cleaned AS NOT MATERIALIZED (SELECT * REPLACE ($cleaned) FROM assigned),
origins AS MATERIALIZED (
    SELECT $grp AS grp, count(*), $origins
    FROM cleaned input JOIN (SELECT DISTINCT grp FROM wanted) own ON $grp IS NOT DISTINCT FROM own.grp
    GROUP BY ALL
),
shifted AS NOT MATERIALIZED (
    SELECT own.grp, candidate, variant, $unit AS unit, $shifted
    FROM cleaned input JOIN (FROM wanted JOIN origins USING (grp)) own ON $grp IS NOT DISTINCT FROM own.grp
),
units AS (
    SELECT grp, candidate, min(variant) AS variant, min(variant) <> max(variant) AS crosses, count(*) AS size, $of_units
    FROM shifted WHERE unit IS NOT NULL GROUP BY grp, candidate, unit
    UNION ALL BY NAME
    SELECT * EXCLUDE (unit), false AS crosses, 1 AS size FROM shifted WHERE unit IS NULL
),
careful AS (
    SELECT grp, candidate, variant, count(*) AS units, count_if(crosses) AS crossing, sum(size) AS rows,
           sum(size::DOUBLE * size) AS size_squares, $careful_sums AS sums
    FROM units GROUP BY ALL
),
arms AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY grp ASC, candidate ASC, variant ASC) AS arm,
           dense_rank() OVER (ORDER BY grp ASC) AS experiment, dense_rank() OVER (ORDER BY variant ASC) AS level
    FROM (
        SELECT careful.*, $origin_list AS origins FROM careful JOIN origins USING (grp)
        UNION ALL BY NAME
        SELECT grp, 0 AS candidate, variant, units, 0 AS crossing, units AS rows, units AS size_squares, sums,
               $zeros AS origins
        FROM quick ANTI JOIN (FROM wanted WHERE candidate = 0) USING (grp)
        WHERE $may_be_rows
    )
)
SELECT grp, variant, answers.* FROM ($step) answers JOIN arms USING (arm)
