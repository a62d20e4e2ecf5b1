WITH steps AS (
    SELECT *, inspected - lag(inspected, 1, 0) OVER down AS tied, hits - lag(hits, 1, 0) OVER down AS tied_hits,
           n - positives AS misses, misses - (inspected - hits) AS lower_misses
    FROM thresholds
    WINDOW down AS (PARTITION BY grp ORDER BY inspected ASC)
), sums AS (
    SELECT $grp AS grp,
           $auc AS auc,
           sum(tied_hits * "precision") AS precisions,
           sum(tied_hits * greatest(0, least(1, ($depth * n - (inspected - tied)) / tied))) AS found
    FROM (SELECT *, tied - tied_hits AS tied_misses FROM steps) input
    GROUP BY ALL
)
SELECT totals.grp, n, missing, unscored,
       positives::DOUBLE / nullif(n, 0) AS base_rate,
       auc,
       precisions / nullif(positives, 0) AS average_precision,
       found / nullif($depth * n, 0) AS "precision",
       found / nullif(positives, 0) AS recall,
       recall / $depth AS lift
FROM totals LEFT JOIN sums ON totals.grp IS NOT DISTINCT FROM sums.grp
