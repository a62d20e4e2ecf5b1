-- For a whole table of series: its lowest value, how many times have a value, and the share of those times at which
-- a series that has begun has no row, up to the last time of its group.
WITH __duckmine_rows AS NOT MATERIALIZED (SELECT $rows),
__duckmine_times AS (
    SELECT tick, row_number() OVER (ORDER BY tick ASC) AS place
    FROM (SELECT DISTINCT tick FROM __duckmine_rows WHERE NOT isnan(value) AND tick IS NOT NULL)
),
__duckmine_spans AS (
    SELECT min(value) AS lowest, count(*) AS present,
           max(max(place)) OVER (PARTITION BY pool) - min(place) + 1 AS steps
    FROM __duckmine_rows JOIN __duckmine_times USING (tick) GROUP BY pool, series
)
SELECT coalesce(min(lowest), 0) AS lowest, coalesce(1 - sum(present) / sum(steps), 0) AS share,
       (SELECT count(*) FROM __duckmine_times) AS times
FROM __duckmine_spans
