-- An entry is one value of a feature, at a list position or under a level. A row with no entry for a level has 0 there.
-- Means and variances lose digits far from 0, so `z` is worked out from each value's `rise` over an `origin` near them all.
-- `present` counts the rows that have a category, and then those that have each MAP.
WITH labelled AS (FROM __duckmine_input WHERE cluster IS NOT NULL),
clusters AS (SELECT grp, cluster, count(*) AS size, $present AS present FROM labelled GROUP BY ALL),
entries AS NOT MATERIALIZED (
    SELECT * REPLACE (nullif(x, 'nan') AS x) FROM ($entries) entries(grp, cluster, number, position, level, x)
),
levels AS (
    SELECT grp, number, position, level, min(x) AS low, max(x) AS high,
           if(high > low AND abs(low) > 100 * (high - low), low, 0) AS origin
    FROM entries GROUP BY ALL
),
moments AS (
    SELECT (grp, cluster, number, position, level) AS cell, number, level, count(*) AS entries, count(x) AS known, fsum(rise) AS rises,
           var_pop(if(abs(rise) <= 1e140, rise, NULL)) AS variance
    FROM (
        SELECT entries.*, x - coalesce(origin, 0) AS rise
        FROM entries LEFT JOIN (FROM levels WHERE origin <> 0) far
            ON entries.grp IS NOT DISTINCT FROM far.grp AND entries.level IS NOT DISTINCT FROM far.level
            AND entries.number = far.number AND entries.position = far.position
    )
    GROUP BY grp, cluster, number, position, level
),
cells AS (
    SELECT clusters.*, levels.number, position, levels.level, origin, low, high, variance,
           coalesce(known, 0) AS known, coalesce(rises, 0) AS rises,
           coalesce(present[($places_in_present)[levels.number]] - coalesce(entries - known, 0), known) AS n
    FROM clusters
    JOIN levels ON clusters.grp IS NOT DISTINCT FROM levels.grp
    LEFT JOIN moments ON cell IS NOT DISTINCT FROM (clusters.grp, cluster, levels.number, position, levels.level)
),
means AS (
    SELECT *, ($names)[number] || if(position > 0, '[' || position || ']', '') AS feature,
           rises + known * origin AS total, rises - (n - known) * origin AS all_rises,
           total / nullif(n, 0) AS mean, fsum(total) OVER alike / nullif(sum(n) OVER alike, 0) AS overall,
           fsum(all_rises) OVER alike / nullif(sum(n) OVER alike, 0) AS overall_rise,
           min(least(low, if(n > known, 0, NULL))) OVER alike AS lowest,
           max(greatest(high, if(n > known, 0, NULL))) OVER alike AS highest
    FROM cells WINDOW alike AS (PARTITION BY grp, number, position, level)
),
spreads AS (
    SELECT *, greatest(-lowest, highest) AS largest,
           sum(coalesce(known * (variance + (rises / nullif(known, 0) - overall_rise) ^ 2), 0) + (n - known) * overall ^ 2) OVER alike
               / nullif(sum(n) OVER alike - 1, 0) AS overall_variance
    FROM means WINDOW alike AS (PARTITION BY grp, number, position, level)
)
SELECT *, if(lowest = highest, 0 * mean, (all_rises / nullif(n, 0) - overall_rise) / nullif(sqrt(overall_variance), 0)) AS z
FROM spreads
WHERE CASE WHEN isinf(largest) THEN error(replace($infinite, '{}', feature))
           WHEN largest > 1e140 OR (largest > 0 AND largest < 1e-140) THEN error(replace($extreme, '{}', feature))
           ELSE $true_categories END
