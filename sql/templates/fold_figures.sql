-- A row for each fold and metric, in the order of the folds.
SELECT __duckmine_group, repeat, fold, unnest($names) AS metric, unnest([$values]::DOUBLE[]) AS value
FROM (
    SELECT folds.__duckmine_group, folds.repeat, folds.fold, folds.n, folds.missing, folds.own_loss, figures
    FROM __duckmine_answers folds LEFT JOIN ($figures) figures ON figures.grp = $grp
    ORDER BY __duckmine_group ASC, place ASC
)
