-- The line's points, and the band's extent at both ends of each column of pixels. A column without bounds breaks it.
WITH extent AS (
    SELECT min(x) AS low, nullif(max(x) - low, 0) AS span FROM __duckmine_input
), bounded AS (
    SELECT *, lower IS NOT NULL AND upper IS NOT NULL AS has_bounds FROM __duckmine_input
)
SELECT grp, line, x, y, NULL::DOUBLE AS lower, NULL::DOUBLE AS upper FROM ($line)
UNION ALL
SELECT DISTINCT grp, 0, unnest([min(x), max(x)]), NULL,
       min(least(lower, upper)) FILTER (has_bounds), max(greatest(lower, upper)) FILTER (has_bounds)
FROM bounded, extent
GROUP BY grp, floor((x - low) / span * 2000)
