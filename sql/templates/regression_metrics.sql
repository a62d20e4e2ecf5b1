-- The variance is taken around the least value, since `var_pop` loses digits on numbers that are far from 0.
WITH pairs AS (
    SELECT grp, actual - predicted AS miss, CASE WHEN predicted IS NOT NULL THEN actual END AS truth,
           $baseline AS baseline
    FROM __duckmine_input
), origins AS (
    SELECT $grp AS grp, min(truth) AS origin FROM pairs input GROUP BY ALL
), sums AS (
    SELECT $grp AS grp, count(miss) AS n, count(*) - n AS missing, avg(abs(miss)) AS mae, avg(miss * miss) AS mse,
           var_pop(truth - origin) AS variance, avg((truth - baseline) * (truth - baseline)) AS baseline_mse
    FROM pairs input JOIN origins ON $grp IS NOT DISTINCT FROM origins.grp
    GROUP BY ALL
    HAVING count(*) > 0 AND CASE WHEN greatest(max(abs(miss)), max(abs(truth))) > 1e140 OR (mae > 0 AND mae < 1e-140)
                  OR nullif(max(truth) - min(truth), 0) < 1e-140 THEN $extreme ELSE true END
)
SELECT *, sqrt(mse) AS rmse, 1 - mse / nullif(variance, 0) AS r2, mse / nullif(coalesce(baseline_mse, variance), 0) AS nmse
FROM sums
