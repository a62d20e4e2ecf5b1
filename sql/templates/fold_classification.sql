-- A fold's figures from its predictions, by the queries behind classification_metrics and ranking_metrics.
WITH cells AS (
    SELECT grp, actual, predicted, actual = predicted AS correct, count(*) AS count
    FROM (SELECT $grp AS grp, unnest(classes) AS actual, unnest(guesses) AS predicted FROM __duckmine_answers)
    GROUP BY ALL
), labels AS (
    SELECT grp, any_value(accuracy) AS accuracy, avg(f1) FILTER (positive IS NULL OR label = positive) AS f1
    FROM ($classification_metrics) JOIN (SELECT $grp AS grp, positive FROM __duckmine_answers) USING (grp)
    GROUP BY grp
), __duckmine_input AS (
    SELECT {fold: $grp, class: unnest(scored_classes)} AS grp, unnest(hits) AS hit, unnest(scores) AS score
    FROM __duckmine_answers
)
FROM labels LEFT JOIN (SELECT grp.fold AS grp, avg(auc) AS auc FROM ($ranking_metrics) GROUP BY ALL) USING (grp)
