-- `totals` has a row for each group. `thresholds` has one for each distinct score, with the counts down to it from the best,
-- NULL last (inspected, hits). Sorting all rows is quicker than first counting each score, unless the scores are few.
WITH totals AS (
    SELECT $grp AS grp, count(hit) AS n, count(nullif(hit, false)) AS positives, count(*) - n AS missing,
           count(hit) FILTER (score IS NULL) AS unscored
    FROM __duckmine_input input
    GROUP BY ALL
    HAVING count(*) > 0
), scored AS (
    FROM totals
    QUALIFY CASE WHEN sum(n) OVER () = 0 THEN true
                 WHEN sum(n - unscored) OVER () = 0 THEN $without_scores
                 WHEN sum(positives) OVER () = 0 THEN $without_positives
                 ELSE unscored < n END
), running AS (
    SELECT grp, score AS threshold, row_number() OVER down AS inspected, count(found) OVER down AS hits
    FROM (SELECT grp, score, nullif(hit, false) AS found FROM __duckmine_input WHERE hit IS NOT NULL)
    WINDOW down AS (PARTITION BY grp ORDER BY score DESC NULLS LAST ROWS UNBOUNDED PRECEDING)
    QUALIFY lead(score, 1, 'inf') OVER down IS DISTINCT FROM score
), thresholds AS (
    SELECT input.*, n, positives,
           hits::DOUBLE / inspected AS "precision",
           hits::DOUBLE / nullif(positives, 0) AS recall, recall AS tpr, recall AS gain,
           (inspected - hits)::DOUBLE / nullif(n - positives, 0) AS fpr,
           inspected::DOUBLE / n AS depth,
           recall / depth AS lift
    FROM running input JOIN scored ON $grp IS NOT DISTINCT FROM scored.grp
)
FROM ($query)
