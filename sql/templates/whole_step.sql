-- Stream every row into a new collection, then run the step once.
SELECT unnest(answer.result, max_depth := 2)
FROM (
    WITH __duckmine_token AS MATERIALIZED (SELECT $open($call, current_connection_id(), current_query_id()))
    SELECT $step(coalesce(max(collected), (FROM __duckmine_token))) AS answer
    FROM (SELECT $collect((FROM __duckmine_token), $columns) AS collected FROM $relation)
)
WHERE CASE WHEN answer.error IS NULL THEN true ELSE error(answer.error) END
