-- A cell for each pair of values. All panels have the same columns and rows.
WITH cells AS (
    SELECT grp, x, y, $total AS total, count(*) AS n FROM __duckmine_input GROUP BY grp, x, y
), placed AS (
    SELECT grp, total, n, x::VARCHAR AS x_text, y::VARCHAR AS y_text,
           dense_rank() OVER (ORDER BY x ASC NULLS LAST) AS x_place,
           dense_rank() OVER (ORDER BY y ASC NULLS LAST) AS y_place
    FROM cells
)
FROM placed
QUALIFY CASE WHEN max(x_place) OVER () > $most THEN $too_wide WHEN max(y_place) OVER () > $most THEN $too_tall
             ELSE true END
