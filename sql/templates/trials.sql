-- Each group's trials: a candidate's metric over the folds, and the rows that it scored.
SELECT number, list({candidate: candidate, mean: mean, std_error: std_error, n: n}) AS trials
FROM (
    SELECT number, candidate, avg(score) AS mean, stddev_samp(score) / sqrt(count(score)) AS std_error,
           sum(value) FILTER (metric = 'n') AS n
    FROM (
        SELECT *, if(metric = $metric, value, NULL) AS score
        FROM (SELECT __duckmine_group AS number, unnest(__duckmine_figure) FROM ($scored))
    )
    GROUP BY number, candidate
)
GROUP BY number
