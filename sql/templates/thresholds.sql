-- A row for each distinct score, best first and NULL last, with the counts at it (tied, tied_hits), down to it
-- (inspected, hits) and in its whole group (n, positives).
WITH scores AS (
    SELECT grp, score AS threshold, count(hit) AS tied, count(CASE WHEN hit THEN 1 END) AS tied_hits
    FROM __duckmine_input
    GROUP BY grp, score
), counts AS (
    SELECT $grp AS grp, count(hit) AS n, count(CASE WHEN hit THEN 1 END) AS positives, count(*) - n AS missing
    FROM __duckmine_input input
    GROUP BY ALL
), totals AS (
    FROM counts
    QUALIFY CASE WHEN sum(positives) OVER () = 0 AND sum(n) OVER () > 0 THEN $without_positives ELSE true END
), running AS (
    SELECT *, (sum(tied) OVER down)::BIGINT AS inspected, (sum(tied_hits) OVER down)::BIGINT AS hits
    FROM scores
    WINDOW down AS (PARTITION BY grp ORDER BY threshold DESC NULLS LAST ROWS UNBOUNDED PRECEDING)
)
SELECT input.*, n, positives, missing,
       hits::DOUBLE / nullif(inspected, 0) AS "precision",
       hits::DOUBLE / nullif(positives, 0) AS recall, recall AS tpr, recall AS gain,
       (inspected - hits)::DOUBLE / nullif(n - positives, 0) AS fpr,
       inspected::DOUBLE / nullif(n, 0) AS depth,
       recall / nullif(depth, 0) AS lift
FROM running input JOIN totals ON $grp IS NOT DISTINCT FROM totals.grp
