-- Of the outliers that would be drawn on one spot, the farthest stands for all. Here `x` is a row's value,
-- and `place` is where the axis has it.
WITH boxes AS MATERIALIZED (
    -- Through a list, DuckDB takes them for one row, and so does not make its hash table of the input.
    SELECT unnest(list(box), max_depth := 2) FROM ($box_stats) box
), extent AS (
    SELECT min(place) AS low, max(place) - low AS span FROM __duckmine_input
), spots AS (
    SELECT boxes.grp, x < lower_fence AS below, if(below, min(x), max(x)) AS spot
    FROM __duckmine_input input JOIN boxes ON input.grp IS NOT DISTINCT FROM boxes.grp, extent
    WHERE x < lower_fence OR x > upper_fence
    GROUP BY boxes.grp, below, floor((place - low) / span * 500)
), listed AS (
    SELECT grp, list(spot ORDER BY spot ASC) AS spots FROM spots GROUP BY grp
)
SELECT boxes.*, spots FROM boxes LEFT JOIN listed ON boxes.grp IS NOT DISTINCT FROM listed.grp
