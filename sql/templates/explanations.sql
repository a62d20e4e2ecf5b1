-- A row that has no explanation keeps one row of NULLs. A value is the text of the source's own column, if it has one.
-- Writing a DOUBLE is slow, so those become text only once they are picked.
SELECT $keys __duckmine_id AS id, feature,
       coalesce(nullif(__duckmine_double, 'nan')::VARCHAR, __duckmine_text, __duckmine_other_value) AS value, contribution,
       CASE WHEN feature IS NOT NULL THEN rank::INTEGER END AS rank, baseline, class
FROM (
    SELECT $keys $id AS __duckmine_id, $result.baseline, $result.class,
           unnest($result.features) AS feature,
           unnest($result.contributions) AS contribution,
           unnest(list_select([$doubles]::DOUBLE[], $result.places)) AS __duckmine_double,
           unnest(list_select([$texts]::VARCHAR[], $result.places)) AS __duckmine_text,
           unnest($result.values) AS __duckmine_other_value,
           unnest(range(1, greatest(len($result.places), 1) + 1)) AS rank
    FROM ($explained)
)
