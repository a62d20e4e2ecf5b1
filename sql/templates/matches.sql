-- Each new value beside the known one that it stands for: the one with the same text, or else the only one with the
-- same key. A known value may come with several keys.
WITH __duckmine_new AS MATERIALIZED ($new),
__duckmine_known AS MATERIALIZED ($known),
__duckmine_exact AS MATERIALIZED (
    SELECT new.value AS new_value, min(known.value) AS known_value
    FROM __duckmine_new new JOIN __duckmine_known known ON new.text IS NOT DISTINCT FROM known.text
    GROUP BY new.value
)
FROM __duckmine_exact
UNION ALL
SELECT new.value,
       CASE WHEN min(known.text) IS NOT DISTINCT FROM max(known.text) THEN min(known.value)
            ELSE error(format($ambiguous, min(new.text), min(known.text), max(known.text))) END
FROM __duckmine_new new
ANTI JOIN __duckmine_exact ON new.value IS NOT DISTINCT FROM new_value
JOIN __duckmine_known known ON new.key IS NOT DISTINCT FROM known.key
GROUP BY new.value
