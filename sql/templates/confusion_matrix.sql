SELECT grp, actual, predicted, count(*) AS count
FROM __duckmine_input
WHERE actual IS NOT NULL AND predicted IS NOT NULL
GROUP BY ALL
