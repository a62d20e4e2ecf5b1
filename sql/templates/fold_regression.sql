-- A fold's figures from its predictions, by the query behind regression_metrics.
WITH __duckmine_input AS (
    SELECT $grp AS grp, unnest(numbers) AS actual, unnest(predictions) AS predicted, unnest(weights) AS weight, baseline
    FROM __duckmine_answers
)
FROM ($regression_metrics)
