SELECT hinges.*, count(x) AS n, min(x) AS "min", max(x) AS "max",
       min(x) FILTER (x >= lower_fence) AS lower_whisker,
       max(x) FILTER (x <= upper_fence) AS upper_whisker,
       count(*) FILTER (x < lower_fence OR x > upper_fence) AS outliers
FROM __duckmine_input input JOIN ($hinges) hinges ON input.grp IS NOT DISTINCT FROM hinges.grp
GROUP BY ALL
