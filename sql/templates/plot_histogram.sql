-- Unless the bins are given, their count follows the Rice rule and their width is rounded to 1, 2 or 5 times a power
-- of ten. Whole numbers then get whole widths, so that no bin holds more possible values than another.
WITH extent AS (
    SELECT min(x) AS low, max(x) AS high, bool_and(x = floor(x)) AND high - low < 1e15 AS whole,
           coalesce(nullif(high - low, 0), nullif(abs(high), 0) / 100, 1) AS span,
           span / least(ceil(2 * cbrt(count(*))), 80) AS rough, 10 ^ floor(log10(rough)) AS power
    FROM __duckmine_input
), grid AS (
    SELECT power * CASE WHEN rough < 1.5 * power THEN 1 WHEN rough < 3.5 * power THEN 2
                        WHEN rough < 7.5 * power THEN 5 ELSE 10 END AS rounded,
           CASE WHEN $bins IS NOT NULL THEN span / $bins WHEN whole THEN greatest(rounded, 1) ELSE rounded END AS width,
           CASE WHEN $bins IS NOT NULL THEN low ELSE floor(low / width) * width - if(whole, 0.5, 0) END AS start,
           coalesce($bins, greatest(ceil((high - start) / width - 1e-9), 1)) AS bins
    FROM extent
), counts AS (
    -- The allowance keeps 0.3 in the bin from 0.3, though 0.3 / 0.1 is just under 3.
    SELECT grp, least(greatest(floor((x - start) / width + 1e-9), 0), bins - 1) AS bin, count(*) AS n
    FROM __duckmine_input, grid
    GROUP BY ALL
)
SELECT grp, start + bin * width AS low, start + (bin + 1) * width AS high, n FROM counts, grid
