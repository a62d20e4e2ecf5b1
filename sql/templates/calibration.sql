-- Bins of equal width. As in scikit-learn, a score on an edge belongs to the bin below.
WITH scored AS (
    SELECT grp, hit, CASE WHEN score BETWEEN 0 AND 1 THEN score ELSE $no_probability END AS score
    FROM __duckmine_input
    WHERE hit IS NOT NULL AND score IS NOT NULL
)
SELECT grp, greatest(ceil(round(score * $bins, 9)), 1)::INTEGER AS bin, count(*) AS n,
       avg(score) AS predicted, avg(hit::INTEGER) AS observed
FROM scored
WHERE (
    SELECT CASE WHEN count(hit) = 0 THEN true WHEN count(score) = 0 THEN $without_scores
                WHEN NOT bool_or(hit) THEN $without_positives ELSE true END
    FROM __duckmine_input
)
GROUP BY grp, bin
