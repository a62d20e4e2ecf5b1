WITH hinges AS ($hinges)
SELECT hinges.*, whiskers.* EXCLUDE (grp)
FROM hinges JOIN (
    SELECT $grp AS grp, count(x) AS n, min(x) AS "min", max(x) AS "max",
           min(if(x >= lower_fence, x, NULL)) AS lower_whisker,
           max(if(x <= upper_fence, x, NULL)) AS upper_whisker,
           count_if(x < lower_fence OR x > upper_fence)::BIGINT AS outliers
    FROM __duckmine_input input JOIN hinges ON $grp IS NOT DISTINCT FROM hinges.grp
    GROUP BY ALL
) whiskers ON hinges.grp IS NOT DISTINCT FROM whiskers.grp
