-- Tukey's five numbers of x, as R's fivenum: a hinge lies at depth floor((n + 3) / 2) / 2 from either end.
-- A sort, unlike a quantile aggregate, can spill to disk.
WITH ranked AS (
    SELECT grp, x, row_number() OVER (PARTITION BY grp ORDER BY x ASC) AS place FROM __duckmine_input WHERE x IS NOT NULL
), sizes AS (
    SELECT grp, count(x) AS n, (n + 3) // 2 * 0.5::DOUBLE AS depth FROM __duckmine_input GROUP BY grp
), near_marks AS (
    SELECT ranked.grp, x, n, place IN (1, n) AS at_end, abs(place - depth) < 1 AS at_q1,
           abs(place - (n + 1) * 0.5::DOUBLE) < 1 AS at_median, abs(place - (n + 1 - depth)) < 1 AS at_q3
    FROM ranked JOIN sizes ON ranked.grp IS NOT DISTINCT FROM sizes.grp
    WHERE at_end OR at_q1 OR at_median OR at_q3
)
SELECT grp, n, min(x) AS "min", max(x) AS "max",
       min(x) FILTER (at_q1) / 2 + max(x) FILTER (at_q1) / 2 AS q1,
       min(x) FILTER (at_median) / 2 + max(x) FILTER (at_median) / 2 AS median,
       min(x) FILTER (at_q3) / 2 + max(x) FILTER (at_q3) / 2 AS q3,
       q1 - 1.5 * (q3 - q1) AS lower_fence,
       q3 + 1.5 * (q3 - q1) AS upper_fence
FROM near_marks
GROUP BY grp, n
