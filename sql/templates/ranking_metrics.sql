WITH sums AS (
    SELECT grp, n, missing, positives,
           -- Each negative is outranked by the hits above it, and by half of those tied with it.
           sum((tied - tied_hits) * (hits - tied_hits::DOUBLE / 2)) AS ordered_pairs,
           sum(tied_hits * "precision") FILTER (tied > 0) AS precisions,
           sum(tied_hits * greatest(0, least(1, ($depth * n - (inspected - tied)) / nullif(tied, 0))))
               FILTER (tied > 0) AS found
    FROM ($thresholds)
    GROUP BY grp, n, missing, positives
)
SELECT grp, n, missing,
       positives::DOUBLE / nullif(n, 0) AS base_rate,
       ordered_pairs / nullif(positives::DOUBLE * (n - positives), 0) AS auc,
       precisions / nullif(positives, 0) AS average_precision,
       found / nullif($depth * n, 0) AS "precision",
       found / nullif(positives, 0) AS recall,
       recall / $depth AS lift
FROM sums
