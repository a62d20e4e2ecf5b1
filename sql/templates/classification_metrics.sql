WITH totals AS (
    SELECT grp, sum(count * correct::INTEGER)::DOUBLE / sum(count) FILTER (correct IS NOT NULL) AS accuracy,
           coalesce(sum(count) FILTER (correct IS NULL), 0)::BIGINT AS missing
    FROM cells
    GROUP BY grp
), labels AS (
    SELECT grp, label, sum(actuals) AS held, try_cast(held AS BIGINT) AS n, sum(predictions) AS guessed,
           sum(actuals * correct::INTEGER)::DOUBLE AS hits
    FROM (
        SELECT grp, correct, actual AS label, count AS actuals, 0 AS predictions FROM cells
        UNION ALL
        SELECT grp, correct, predicted, 0, count FROM cells
    )
    WHERE correct IS NOT NULL
    GROUP BY grp, label
)
SELECT labels.*, accuracy, missing,
       hits / nullif(guessed, 0) AS "precision", hits / nullif(held, 0) AS recall, 2 * hits / (held + guessed) AS f1
FROM labels JOIN totals ON labels.grp IS NOT DISTINCT FROM totals.grp
