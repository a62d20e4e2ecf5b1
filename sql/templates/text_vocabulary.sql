-- The terms that are kept in each group, with scikit-learn's smoothed inverse document frequency.
SELECT __duckmine_group AS "group", term, ln((1 + total)::DOUBLE / (1 + documents)) + 1 AS idf
FROM (SELECT __duckmine_group, term, sum(documents)::BIGINT AS documents FROM ($partial_sums) GROUP BY ALL)
JOIN (SELECT $group AS __duckmine_group, count($text) AS total FROM $relation GROUP BY ALL) USING (__duckmine_group)
WHERE $low >= $min_docs AND $high <= $max_docs
