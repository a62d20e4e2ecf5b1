-- A fold's figures from its predictions, by the queries behind classification_metrics and ranking_metrics.
WITH cells AS (
    SELECT *, actual = predicted AS correct
    FROM (
        SELECT $grp AS grp, unnest(classes) AS actual, unnest(guesses) AS predicted, unnest(counts) AS count
        FROM __duckmine_answers
    )
), labels AS (
    SELECT grp, any_value(accuracy) AS accuracy, avg(f1) FILTER (positive IS NULL OR label = positive) AS f1
    FROM ($classification_metrics) JOIN (SELECT $grp AS grp, positive FROM __duckmine_answers) USING (grp)
    GROUP BY grp
), hits AS (
    SELECT $grp AS grp, unnest(hit_classes) AS class, unnest(weights) AS tied_hits,
           unnest(misses) AS misses, unnest(lower_misses) AS lower_misses, unnest(tied_misses) AS tied_misses
    FROM __duckmine_answers
), classes AS (
    SELECT grp, $auc AS auc FROM hits GROUP BY grp, class
)
FROM labels LEFT JOIN (SELECT grp, avg(auc) AS auc FROM classes GROUP BY grp) USING (grp)
