-- A row for each distinct score, best first and NULL last, with the counts at it (tied, tied_hits), down to it
-- (inspected, hits) and in its whole group (n, positives).
WITH scores AS (
    SELECT grp, score AS threshold, count(hit) AS tied, count(CASE WHEN hit THEN 1 END) AS tied_hits,
           count(*) - tied AS tied_missing
    FROM __duckmine_input
    GROUP BY grp, score
), totals AS (
    SELECT grp, sum(tied)::BIGINT AS n, sum(tied_hits)::BIGINT AS positives, sum(tied_missing)::BIGINT AS missing
    FROM scores
    GROUP BY grp
    QUALIFY CASE WHEN sum(positives) OVER () = 0 AND sum(n) OVER () > 0 THEN $without_positives ELSE true END
), running AS (
    SELECT *, (sum(tied) OVER down)::BIGINT AS inspected, (sum(tied_hits) OVER down)::BIGINT AS hits
    FROM scores
    WINDOW down AS (PARTITION BY grp ORDER BY threshold DESC NULLS LAST ROWS UNBOUNDED PRECEDING)
)
SELECT running.*, n, positives, missing,
       hits::DOUBLE / nullif(inspected, 0) AS "precision",
       hits::DOUBLE / nullif(positives, 0) AS recall, recall AS tpr, recall AS gain,
       (inspected - hits)::DOUBLE / nullif(n - positives, 0) AS fpr,
       inspected::DOUBLE / nullif(n, 0) AS depth,
       recall / nullif(depth, 0) AS lift
FROM running JOIN totals ON running.grp IS NOT DISTINCT FROM totals.grp
