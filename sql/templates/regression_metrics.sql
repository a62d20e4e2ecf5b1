-- The input may have a `weight`, with a mean of 1 in each group. `factor` is then "weight * ".
-- The variance is taken around a first mean, since sums of squares lose digits on numbers that are far from 0.
WITH pairs AS (
    SELECT *, actual - predicted AS miss, CASE WHEN predicted IS NOT NULL THEN actual END AS truth
    FROM __duckmine_input
), origins AS (
    SELECT $grp AS grp, least(greatest(avg(${factor}truth), min(truth)), max(truth)) AS origin FROM pairs input GROUP BY ALL
), sums AS (
    SELECT $grp AS grp, count(miss) AS n, count(*) - n AS missing, avg(${factor}abs(miss)) AS mae, avg(${factor}miss * miss) AS mse,
           avg(${factor}(truth - origin) * (truth - origin)) - avg(${factor}(truth - origin)) ^ 2 AS variance,
           avg(${factor}(truth - $baseline) * (truth - $baseline)) AS baseline_mse
    FROM pairs input JOIN origins ON $grp IS NOT DISTINCT FROM origins.grp
    GROUP BY ALL
    HAVING count(*) > 0 AND CASE WHEN greatest(max(abs(miss)), max(abs(truth))) > 1e140 OR (mae > 0 AND mae < 1e-140)
                  OR nullif(max(truth) - min(truth), 0) < 1e-140 THEN $extreme ELSE true END
)
SELECT *, sqrt(mse) AS rmse, 1 - mse / nullif(variance, 0) AS r2, mse / nullif(coalesce(baseline_mse, variance), 0) AS nmse
FROM sums
