WITH counts AS (
    SELECT $grp AS grp, count(hit) AS n, count(nullif(hit, false)) AS positives, count(*) - n AS missing
    FROM __duckmine_input input
    GROUP BY ALL
    HAVING count(*) > 0
)
FROM counts QUALIFY CASE WHEN sum(positives) OVER () = 0 AND sum(n) OVER () > 0 THEN $without_positives ELSE true END
