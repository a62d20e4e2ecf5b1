-- The columns whose values each keep to one variant, where chance would have put many of them in two.
-- Names of people need less: ids, and texts of a few rows each, count if half as many are in two as by chance.
-- A column is judged by all the rows of about 4,096 of its values, which their hashes choose.
WITH limits AS (
    SELECT grp, [if(count >= 6, (least(4096 / count::DOUBLE, 1) * 2 ^ 62)::UBIGINT, 0) FOR count IN counts] AS limits
    FROM (SELECT $grp AS grp, $counts AS counts FROM assigned input GROUP BY ALL)
), drawn AS (
    SELECT own.grp, variant, unnest(range(1, $count + 1)) AS candidate, unnest($drawn) AS unit
    FROM assigned input JOIN (SELECT grp, $limits FROM limits) own ON $grp IS NOT DISTINCT FROM own.grp
    WHERE $is_drawn
), units AS (
    SELECT grp, candidate, count(*) AS size, min(variant) <> max(variant) AS crosses
    FROM drawn WHERE unit IS NOT NULL GROUP BY grp, candidate, unit
), shares AS (
    SELECT grp, max(units) / sum(units)::DOUBLE AS largest FROM quick GROUP BY grp
)
SELECT grp, candidate FROM units JOIN shares USING (grp)
GROUP BY ALL
HAVING 10 * count_if(crosses) + 9.5 <= sum(1 - largest ^ (size - 1))
    OR (list_contains($ids, candidate) OR list_contains($texts, candidate) AND avg(size) <= 20)
       AND 2 * count_if(crosses) + 20 <= sum(1 - largest ^ (size - 1))
